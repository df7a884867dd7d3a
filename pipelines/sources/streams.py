"""A file's text, read in blocks, so that a value far past the limit is never held in memory."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import webencodings

from pipelines.sources import limits
from pipelines.sources.limits import Unreadable

BLOCK_BYTES = 2**16
ESCAPED_CHARS = len(r"\u0000") * limits.PROFILE_CHARS


def blocks(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as stream:
            data = iter(partial(stream.read, BLOCK_BYTES), b"")
            yield from webencodings.iter_decode(data, "utf-8", "surrogateescape")[0]
    except UnicodeDecodeError:
        raise Unreadable("The text is damaged. Save the file as UTF-8.") from None


def whole(path: Path) -> str:
    return "".join(blocks(path))


def json_text(path: Path) -> str:
    """A string that cannot be within the limit is replaced by one just past it.

    So the file still parses, and only that string's row is rejected.
    """
    too_long = "x" * (limits.PROFILE_CHARS + 1)
    done: list[str] = []
    stretch: list[str] = []  # since the last quote or line end
    size, escape = 0, ""
    for read in blocks(path):
        block = escape + read
        escape = "\\" * ((len(block) - len(block.rstrip("\\"))) % 2)
        block = block.removesuffix(escape)
        plain = block.replace("\\\\", "__").replace('\\"', "__") if '"' in block else block
        if ends := [mark for mark in '"\n\r' if mark in plain]:
            first, last = min(map(plain.index, ends)), max(map(plain.rindex, ends))
            done += [too_long] if size > ESCAPED_CHARS else [*stretch, block[:first]]
            done.append(block[first : last + 1])
            stretch, size, block = [], 0, block[last + 1 :]
        size += len(block)
        if size > ESCAPED_CHARS:
            stretch.clear()
        else:
            stretch.append(block)
    return "".join([*done, *([too_long] if size > ESCAPED_CHARS else stretch), escape])


def csv_lines(path: Path) -> Iterator[str]:
    """A line past `limits.ROW_CHARS` is cut there, with its count of quotes left odd or even."""
    start, odd = "", 0
    for block in blocks(path):
        if "\n" in block or "\r" in block or start.endswith("\r"):
            *lines, last = io.StringIO(start + '"' * odd + block, newline="").readlines()
            yield from lines
            start, odd = last, 0
            if last.endswith("\n"):
                yield last
                start = ""
        elif len(start) > limits.ROW_CHARS:
            odd = (odd + block.count('"')) % 2
        else:
            start += block
    if start:
        yield start + '"' * odd
