"""`continuity`: whether a reply is true to what both have said, as one number in [-1, 1].

Earlier sentences are APC's statements:

    met    = max of r * entailed
    broken = max of nearness * (2 contradicted - 1), and at least 0
    continuity = met - broken (1 - met)

Only what was asked about earns anything, so saying things again does not. A contradiction is sought
sentence by sentence, since it would be lost in a long reply. Talk is full of changes that an NLI
model takes for contradictions. So one counts only if it is found twice: from the earlier passage to
the reply's sentence, and back again with both speakers named.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rewards import text
from rewards.apc import WINDOW_BYTES, APCScorer
from rewards.discriminator import said
from rewards.faithfulness import Finding
from rewards.group import Group

RECALLED, COMPARED = 3, 6  # For each reply: earlier sentences, and pairs of sentences.
SEARCHED = 400  # The latest sentences.
FEWEST_WORDS = 3
QUESTION_MARKS = "?？؟"
FAR, NEAR = 0.15, 0.45  # Cosines.
ASKED_ABOUT = 0.3  # A message with no question mark must be so near to what it asks about.
PASSAGE_BYTES = 240  # Of a longer reply or passage, only the one sentence is read.


class Continuity(NamedTuple):
    value: float
    account: list[Finding]


class _Earlier(NamedTuple):
    sentence: str
    statement: str  # With its speaker.
    passage: str  # With its neighbours, which say what "it" or "Never" is about.


class _Check(NamedTuple):
    group: Group
    words: str  # The reply, or one of its sentences.
    earlier: _Earlier
    cosine: float


def of(scorer: APCScorer, groups: Sequence[Group]) -> list[list[Continuity]]:
    chosen = [[_checks(scorer, group, reply) for reply in group.replies] for group in groups]
    every = [checks for group in chosen for checks in group]
    met = iter(_met(scorer, [check for recalled, _ in every for check in recalled]))
    broken = iter(_broken(scorer, [check for _, compared in every for check in compared]))
    return [
        [
            _total([*(next(met) for _ in recalled), *(next(broken) for _ in compared)])
            for recalled, compared in group
        ]
        for group in chosen
    ]


def _claims(group: Group) -> list[_Earlier]:
    found = {}
    for speaker, turn in group.history:
        sentences = [sentence[:WINDOW_BYTES] for sentence in text.pieces(turn)]
        for number, sentence in enumerate(sentences):
            if sentence[-1] not in QUESTION_MARKS and len(text.words(sentence)) >= FEWEST_WORDS:
                statement = said("The user" if speaker == "user" else group.name, sentence)
                passage = " ".join(sentences[max(number - 1, 0) : number + 2])
                found[statement] = _Earlier(sentence, statement, _if_short(passage, sentence))
    return list(found.values())[-SEARCHED:]


def _checks(scorer: APCScorer, group: Group, reply: str) -> tuple[list[_Check], list[_Check]]:
    """What the reply may recall, and what it may contradict."""
    earlier, own = _claims(group), text.pieces(reply)
    if not earlier or not own:
        return [], []
    likeness = scorer.embedder.likeness([group.query, *own], [each.sentence for each in earlier])
    asked, pairs = likeness[0], likeness[1:]
    cosines, nearest = pairs.max(0)
    is_asked = (asked >= ASKED_ABOUT) | any(mark in group.query for mark in QUESTION_MARKS)
    recalled = [
        _Check(group, _if_short(reply, own[nearest[n]]), earlier[n], float(cosines[n]))
        for n in _highest((asked + cosines) * is_asked, RECALLED, above=0)
    ]
    places = (divmod(n, len(earlier)) for n in _highest(pairs.flatten(), COMPARED, above=FAR))
    return recalled, [_Check(group, own[i], earlier[j], float(pairs[i, j])) for i, j in places]


def _highest(values: Tensor, count: int, *, above: float) -> list[int]:
    order = values.argsort(descending=True, stable=True)[:count].tolist()
    return [number for number in order if values[number] > above]


def _if_short(whole: str, sentence: str) -> str:
    return whole if len(whole.encode()) <= PASSAGE_BYTES else sentence


def _nearness(check: _Check) -> float:
    return min(max((check.cosine - FAR) / (NEAR - FAR), 0), 1)


def _met(scorer: APCScorer, checks: Sequence[_Check]) -> list[Finding]:
    relevant = scorer.relevance.probabilities([(c.group.query, c.earlier.sentence) for c in checks])
    spoken = [(said(c.group.name, c.words, c.group.query), c.earlier.statement) for c in checks]
    columns = torch.stack([relevant[:, 1], scorer.nli.probabilities(spoken)[:, 0]], 1).tolist()
    return [
        Finding(check.earlier.statement, r, entailed, 0.0, _nearness(check))
        for check, (r, entailed) in zip(checks, columns, strict=True)
    ]


def _broken(scorer: APCScorer, checks: Sequence[_Check]) -> list[Finding]:
    found = scorer.nli.probabilities([(c.earlier.passage, c.words) for c in checks])[:, 2]
    suspect = (found > 0.5).nonzero()[:, 0].tolist()
    again = (checks[number] for number in suspect)
    back = [(said(c.group.name, c.words), c.earlier.statement) for c in again]
    found[suspect] = torch.minimum(found[suspect], scorer.nli.probabilities(back)[:, 2])
    return [
        Finding(check.earlier.statement, 0.0, 0.0, contradicted, _nearness(check))
        for check, contradicted in zip(checks, found.tolist(), strict=True)
    ]


def _total(findings: list[Finding]) -> Continuity:
    """The account has each earlier sentence once, with the finding that counts most."""

    def gain(finding: Finding) -> float:
        return finding.relevance * finding.entailed

    def loss(finding: Finding) -> float:
        return max(finding.nearness * (2 * finding.contradicted - 1), 0.0)

    met, broken = (max(map(part, findings), default=0.0) for part in (gain, loss))
    strongest = {f.statement: f for f in sorted(findings, key=lambda f: gain(f) + loss(f))}
    return Continuity(met - broken * (1 - met), list(strongest.values()))
