"""Text as sentences, in English or Chinese."""

import re
import textwrap
import warnings

with warnings.catch_warnings(action="ignore"):  # Its source has invalid escape sequences.
    import pysbd

# The splitter's time grows with the square of its input, so it gets a long line in parts.
LONGEST_LINE = 5000
CHINESE = re.compile(r"[。！？]")


def sentences(text: str) -> list[str]:
    found: list[str] = []
    for line in text.splitlines():
        for part in textwrap.wrap(line, LONGEST_LINE):
            splitter = pysbd.Segmenter(language="zh" if CHINESE.search(part) else "en")
            found += [sentence.strip() for sentence in splitter.segment(part)]
    return [sentence for sentence in found if sentence]
