"""Cards packed into PNG and CHARX files."""

import base64
import zlib
from pathlib import Path
from typing import Any

from pipelines.sources import archives, limits
from pipelines.sources.limits import Unreadable
from pipelines.sources.values import parse_json

NO_CARD = "The image has no character card in it. Export the card again as PNG or JSON."


def from_png(path: Path) -> Any:
    import png

    chunks = {}
    try:
        with path.open("rb") as stream:
            for kind, data in png.Reader(file=stream).chunks():
                if kind in (b"tEXt", b"zTXt", b"iTXt"):
                    keyword, _, body = data.partition(b"\0")
                    chunks[keyword.lower()] = (kind, body)
        chunk = chunks.get(b"ccv3") or chunks.get(b"chara")
        if not chunk:
            raise Unreadable(NO_CARD)
        card = _chunk_text(*chunk)
        limits.check("The card", len(card), limits.CARD_BYTES)
        # Some editors leave out the padding, and extra padding does no harm.
        return _card(card if card.startswith(b"{") else base64.b64decode(card + b"=="))
    except (png.Error, EOFError, zlib.error, ValueError) as error:
        raise Unreadable(f"The PNG or its card is damaged: {error}") from None


def from_charx(path: Path) -> Any:
    for card in archives.members(path, lambda name: name == "card.json", limits.CARD_BYTES):
        return _card(card)
    raise Unreadable("The archive has no card.json at its top level.")


def _card(data: bytes) -> Any:
    return parse_json(data.decode("utf-8-sig", "surrogateescape"))


def _chunk_text(kind: bytes, body: bytes) -> bytes:
    if kind == b"tEXt":
        return body
    packed = kind == b"zTXt" or body[:1] == b"\1"
    content = body[1:] if kind == b"zTXt" else body[2:].split(b"\0", 2)[-1]
    return zlib.decompressobj().decompress(content, limits.CARD_BYTES + 1) if packed else content
