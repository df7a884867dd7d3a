"""Text as sentences, and a profile as statements, in English or Chinese."""

import re
import textwrap
import warnings

from rewards import text

# The splitter's time grows with the square of its input, so it gets a long line in parts.
LONGEST_LINE = 5000
CHINESE = re.compile(r"[。！？]")
PRONOUN = re.compile(r"(?:(He|She)|His|Her)(?= )|([他她])(?!们)")


def sentences(prose: str) -> list[str]:
    # Imported late: scoring statements that are already split needs only torch and transformers.
    with warnings.catch_warnings(action="ignore"):  # Its source has invalid escape sequences.
        import pysbd

    found: list[str] = []
    for line in prose.splitlines():
        for part in textwrap.wrap(line, LONGEST_LINE):
            splitter = pysbd.Segmenter(language="zh" if CHINESE.search(part) else "en")
            found += [sentence.strip() for sentence in splitter.segment(part)]
    return [sentence for sentence in found if sentence]


def without_headings(profile: str) -> str:
    """Markdown headings state nothing."""
    return "\n".join(line for line in profile.splitlines() if not line.startswith("#")) or profile


def statements_of(name: str, profile: str) -> list[str]:
    """With no teacher to rewrite them: the profile's sentences, each made to name the character."""
    parts = filter(text.words, sentences(without_headings(profile)))
    return list(dict.fromkeys(named(name, part) for part in parts))


def named(name: str, sentence: str) -> str:
    if not name or text.names(sentence, name):
        return sentence
    if pronoun := PRONOUN.match(sentence):
        subject = name if pronoun[1] or pronoun[2] else f"{name}'s"
        return subject + sentence[pronoun.end() :]
    return f"{name}: {sentence}"
