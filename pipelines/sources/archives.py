"""Zip files, read without trusting the sizes that they declare."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from pipelines.sources import limits
from pipelines.sources.limits import Unreadable


def members(path: Path, wanted: Callable[[str], bool], limit: int) -> Iterator[bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if wanted(entry.filename)]
            limits.check("The unpacked size", sum(entry.file_size for entry in entries), limit)
            for entry in entries:
                # Only these two are unpacked in bounded steps.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise Unreadable("The zip has unusual compression. Pack it with Deflate.")
                with archive.open(entry) as stream:
                    yield stream.read(entry.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise Unreadable(f"The file is damaged, encrypted or not a zip: {error}.") from None
