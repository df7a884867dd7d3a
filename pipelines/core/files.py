"""Files that last through a power cut, and a cheap way to tell when one has not."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

TAIL = 64
ENDINGS = {".parquet": (b"PAR1",), ".json": (b"}", b"]"), ".html": (b"</html>",)}


def sync(path: Path) -> None:
    """A file's bytes, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move(draft: Path, path: Path) -> None:
    """A file or folder gets its name only once all of it is on the disk."""
    for each in [*(draft.rglob("*") if draft.is_dir() else ()), draft]:
        sync(each)
    draft.replace(path)
    sync(path.parent)


def share_weights(folder: Path, *, like: str) -> None:
    """safetensors writes for the owner alone, so a server under another account could not read."""
    for weights in folder.rglob("*.safetensors"):
        shutil.copymode(folder / like, weights)


def remove(folder: Path) -> None:
    """It loses its name first, so that a half-deleted folder is never taken for a damaged one."""
    doomed = folder.with_name(".deleted")
    if folder != doomed and folder.exists():
        shutil.rmtree(doomed, ignore_errors=True)
        folder.rename(doomed)
    if doomed.exists():
        shutil.rmtree(doomed)


def sizes(folder: Path, *ignored: str) -> dict[str, int]:
    found = (file for file in folder.rglob("*") if file.is_file() and file.name not in ignored)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in sorted(found)}


def damaged(folder: Path, recorded: Mapping[str, int]) -> Path | None:
    """The first file that has not its recorded size. Without a record, one that ends too soon.

    A whole table of another size has been edited on purpose, and rebuilding it would lose that.
    """
    if not recorded:
        return next((f for f in sorted(folder.iterdir()) if f.is_file() and not ends_well(f)), None)
    for name, size in recorded.items():
        if not (file := folder / name).is_file():
            return file
        if file.stat().st_size != size and not (file.suffix == ".parquet" and ends_well(file)):
            return file
    return None


def ends_well(file: Path) -> bool:
    size = file.stat().st_size
    with file.open("rb") as stream:
        if file.suffix == ".safetensors":  # A header's length, the header, and then the tensors.
            length = int.from_bytes(stream.read(8), "little")
            try:
                tensors = json.loads(stream.read(min(length, size))).values()
            except ValueError:
                return False
            ends = (each["data_offsets"][1] for each in tensors if "data_offsets" in each)
            return bool(8 + length + max(ends, default=0) == size)
        stream.seek(max(size - TAIL, 0))
        return stream.read().rstrip().endswith(ENDINGS.get(file.suffix, b""))
