"""SillyTavern chat logs, in which a whole file is one conversation."""

from pipelines.sources import macros
from pipelines.sources.items import Talk
from pipelines.sources.limits import Unreadable
from pipelines.sources.turns import Line, speakers, view
from pipelines.sources.values import first, flag, keyed, text


def is_log_row(row: object) -> bool:
    return isinstance(row, dict) and ("mes" in row or "chat_metadata" in row)


def read_line(given: object, user: str) -> Line | None:
    """None for the header and for system notes."""
    row = keyed(given, "A line of a chat log")
    extra = row.get("extra")
    narrated = isinstance(extra, dict) and extra.get("type") in ("narrator", "comment")
    if "chat_metadata" in row or flag(row.get("is_system")) or narrated:
        return None
    swipes, chosen = row.get("swipes"), row.get("swipe_id")
    words = first(row, "mes")
    if isinstance(swipes, list) and isinstance(chosen, int) and 0 <= chosen < len(swipes):
        words = text(swipes[chosen]) or words
    if not words:
        raise Unreadable("The message has no text in 'mes'.")
    if flag(row.get("is_user")):
        return None, words
    if not (name := first(row, "name")):
        raise Unreadable("The message has no 'name'.")
    return name, macros.resolve(words, name, user)


def read_log(lines: list[Line]) -> list[Talk]:
    if not (cast := speakers(lines)):
        raise Unreadable("The chat log has no message from a character.")
    return [Talk(name, view(lines, name)) for name in cast]
