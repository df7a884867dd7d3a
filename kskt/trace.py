"""Psy-CoT traces as text: three tagged steps inside the thinking block, before the reply."""

import re
from typing import NamedTuple

OPEN, CLOSE = "<think>", "</think>"
STEPS = ("perception", "empathy", "logic")
WELL_FORMED = re.compile(r"\s*".join(rf"<{step}>\s*[^<\s][^<]*</{step}>" for step in STEPS))


class Completion(NamedTuple):
    """What a model wrote. A thinking block that never closes leaves the reply empty."""

    trace: str
    reply: str

    @property
    def well_formed(self) -> bool:
        return bool(self.reply and WELL_FORMED.fullmatch(self.trace))


def write(perception: str, empathy: str, logic: str) -> str:
    texts = (text.replace("<", "‹") for text in (perception, empathy, logic))
    return "\n".join(f"<{step}>{text}</{step}>" for step, text in zip(STEPS, texts, strict=True))


def split(text: str) -> Completion:
    if OPEN not in text and CLOSE not in text:
        return Completion("", text.strip())
    trace, _, reply = text.partition(CLOSE)
    return Completion(trace.strip().removeprefix(OPEN).strip(), reply.partition(OPEN)[0].strip())
