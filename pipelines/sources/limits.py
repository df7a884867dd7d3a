"""How much the readers take, and the error for what they cannot."""

MB = 1_000_000
FILE_BYTES = 256 * MB
UNPACKED_BYTES = 256 * MB
CARD_BYTES = 16 * MB
PROSE_BYTES = 4 * MB
YAML_BYTES = 2 * MB
PROFILE_CHARS = 1_000_000
ROW_CHARS = 2_000_000
NAME_CHARS = 200
CELLS = 20_000_000
SPEAKERS = 100
# The JSON parser's own bound, which YAML is held to as well.
NESTING = 200
TOO_DEEP = f"Nesting is over the limit of {NESTING} levels. Flatten the file."


class Unreadable(Exception):
    """A file or row to reject. The message is the reason that the user sees."""


def check(what: str, size: int, limit: int, unit: str = "bytes") -> None:
    if size > limit:
        raise Unreadable(f"{what} is over the limit of {limit:,} {unit}. Split or shorten it.")
