"""Measures of a reply's wording that need no model."""

import re

# A Chinese character counts as a word.
WORD = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")
STAGE_DIRECTION = re.compile(r"\*[^*]*\*|\([^()]*\)|（[^（）]*）")
NAME_PART = 3
TITLES = ("The", "the", "Old", "Young", "Little", "Brother", "Sister", "Mother", "Father")


def words(text: str) -> list[str]:
    return WORD.findall(text.casefold())


def names(statement: str, name: str) -> bool:
    return bool((set(words(name)) - {"the", "of", "a"}) & set(words(statement)))


def _ngrams(text: str, n: int) -> list[tuple[str, ...]]:
    found = words(text)
    return [tuple(found[i : i + n]) for i in range(len(found) - n + 1)]


def copied(text: str, source: str, n: int = 6) -> float:
    """The share of the text's words that lie in a run of `n` words also found in `source`."""
    known = set(_ngrams(source, n))
    covered = {i + k for i, gram in enumerate(_ngrams(text, n)) if gram in known for k in range(n)}
    return len(covered) / max(len(words(text)), 1)


def repetition(text: str) -> float:
    """The share of three-word runs that came earlier in the text."""
    grams = _ngrams(text, 3)
    return 1 - len(set(grams)) / len(grams) if grams else 0.0


def name_parts(name: str) -> list[str]:
    """The whole name, and each word of it that could stand for it."""
    return [name, *(p for p in name.split() if len(p) >= NAME_PART and p not in TITLES)]


def third_person(reply: str, name: str) -> bool:
    """Whether the character starts a spoken sentence with their own name, as its subject."""
    names = "|".join(map(re.escape, name_parts(name)))
    subject = rf"(?:^|[.!?。！？]\s*)(?:{names})(?:['’]s\s|\s+(?!here\b)[a-z]|[\u3400-\u9fff])"
    return bool(name) and bool(re.search(subject, STAGE_DIRECTION.sub("", reply).strip()))
