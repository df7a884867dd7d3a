"""A character's name, where a file gives only a description."""

import re

CAPITALIZED = r"[A-ZÀ-ÞА-Я][\w'’-]*"
NAME = rf"((?:(?:Dr|Mr|Mrs|Ms|St)\. )?{CAPITALIZED}(?: (?:(?:de|van|von|of) )?{CAPITALIZED}){{,4}})"
NAMED = re.compile(rf"\b(?:[Nn]amed|name is|Name:) {NAME}")
ADDRESSED = re.compile(rf"\b(?:[Yy]ou are|[Yy]ou're|[Aa]ct as|play(?:ing)? as|role of) {NAME}")
ADDRESSED_ZH = re.compile(r"(?:扮演|你是(?!一)|你叫)(\w{2,8})[，。,]")
ASSISTANT = re.compile(r"(?:helpful|AI) assistant|language model|助手")
OPENING = 300


def from_description(description: str) -> str:
    """The name that it mentions, or else its first words."""
    if found := NAMED.search(description[:OPENING]):
        return found[1]
    clause = re.split(r"[,;:，。；：\n]|\.(?:\s|$)", description[:OPENING].lstrip("*#- "))[0]
    return " ".join(clause.split()[:8])[:80] or description[:80]


def from_instruction(instruction: str) -> str | None:
    """The character that a system prompt casts the model as, if it names one."""
    opening = instruction[:OPENING]
    if ASSISTANT.search(opening):
        return None
    found = ADDRESSED.search(opening) or NAMED.search(opening) or ADDRESSED_ZH.search(opening)
    return found[1] if found else None
