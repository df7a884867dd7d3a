"""The Active-Passive Constraint score, as published, and `faithfulness`, which is ours.

APC grows with the profile, and reciting the profile maximizes it. `faithfulness` lies in [-1, 1]:

    sum r (entailed - contradicted) / (sum r + PRIOR)
    - PASSIVE_WEIGHT * max (1 - r) * max(2 contradicted - 1, 0)
    - recitation - THIRD_PERSON_PENALTY if the character describes themself
"""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from rewards import text
from rewards.discriminator import NLI, RELEVANCE, Discriminator, Pair, said

PRIOR = 0.05  # Keeps a query that nothing is relevant to from being scored on noise.
PASSIVE_WEIGHT = 0.25
THIRD_PERSON_PENALTY = 0.5
WINDOW_BYTES = 1000  # A part of a reply this long fits a model's window in any script.
EMPTY_REPLY = -1.0
CASES_AT_ONCE = 12  # Enough to leave little padding, and few enough to show progress.


@dataclass(frozen=True)
class Finding:
    """How a reply stands to one statement."""

    statement: str
    relevance: float
    entailed: float
    contradicted: float


@dataclass(frozen=True)
class Score:
    apc: float
    delta_apc: float
    faithfulness: float
    account: list[Finding]


class Case(NamedTuple):
    """Replies of one character to one query."""

    name: str
    statements: Sequence[str]
    query: str
    replies: Sequence[str]


class APCScorer:
    def __init__(
        self,
        relevance: str | Path,
        nli: str | Path,
        *,
        max_statements: int | None = None,
        fast: bool = False,
    ) -> None:
        """Each discriminator is a Hub cross-encoder, or a folder that the pipeline distilled.

        With `max_statements`, only the most relevant are checked, and the rest count as neutral.
        """
        self._relevance = Discriminator(relevance, RELEVANCE)
        self._nli = Discriminator(nli, NLI, fast=fast)
        self._max_statements = max_statements

    def score(
        self, name: str, statements: Sequence[str], query: str, replies: Sequence[str]
    ) -> list[Score]:
        """One score for each reply to the same query."""
        return self.score_all([Case(name, statements, query, replies)])[0]

    def score_all(
        self, cases: Sequence[Case], advance: Callable[[int], None] = lambda _: None
    ) -> list[list[Score]]:
        """As `score` for each case, and faster, because a batch holds pairs of like length."""
        scores: list[list[Score]] = []
        for start in range(0, len(cases), CASES_AT_ONCE):
            some = cases[start : start + CASES_AT_ONCE]
            relevances = self._relevance.probabilities(
                [(case.query, s) for case in some for s in case.statements]
            )[:, 1].split([len(case.statements) for case in some])
            nearest = [
                r.argsort(descending=True, stable=True)[: self._max_statements] for r in relevances
            ]
            pairs = list(map(_pairs, some, nearest))
            verdicts = self._nli.probabilities([pair for group in pairs for pair in group])
            scores += map(_scores, some, relevances, nearest, verdicts.split([*map(len, pairs)]))
            advance(len(some))
        return scores


def _pairs(case: Case, nearest: Tensor) -> list[Pair]:
    windows = [window for reply in case.replies for window in _windows(reply)]
    return [(said(case.name, w), case.statements[i]) for w in windows for i in nearest.tolist()]


def _scores(case: Case, relevance: Tensor, nearest: Tensor, verdicts: Tensor) -> list[Score]:
    checked = [case.statements[i] for i in nearest.tolist()]
    sizes = [len(_windows(reply)) * len(checked) for reply in case.replies]
    neutral_apc = float((1 - relevance).sum())
    r = relevance[nearest]
    scores = []
    for reply, verdict in zip(case.replies, verdicts.split(sizes), strict=True):
        entailed, contradicted = _over_windows(verdict, len(checked))
        delta = float((r * entailed - (1 - r) * contradicted).sum())
        columns = (r.tolist(), entailed.tolist(), contradicted.tolist())
        account = [Finding(*row) for row in zip(checked, *columns, strict=True)]
        faithful = faithfulness(account, case.name, case.statements, reply)
        scores.append(Score(neutral_apc + delta, delta, faithful, account))
    return scores


def faithfulness(
    account: Sequence[Finding], name: str, statements: Sequence[str], reply: str
) -> float:
    if not text.words(reply):
        return EMPTY_REPLY
    met = sum(f.relevance * (f.entailed - f.contradicted) for f in account)
    active = met / (sum(f.relevance for f in account) + PRIOR)
    passive = max([0, *((1 - f.relevance) * (2 * f.contradicted - 1) for f in account)])
    recitation = text.copied(reply, " ".join(statements))
    describes_self = THIRD_PERSON_PENALTY * text.third_person(reply, name)
    return max(active - PASSIVE_WEIGHT * passive - recitation - describes_self, -1.0)


def _windows(reply: str) -> list[str]:
    """A long reply is read in parts, so that its end counts too."""
    if not reply.strip():
        return []
    return textwrap.wrap(reply, WINDOW_BYTES * len(reply) // len(reply.encode()))


def _over_windows(verdicts: Tensor, statements: int) -> tuple[Tensor, Tensor]:
    """The strongest entailment and contradiction of each statement. Contradiction prevails."""
    if not len(verdicts):
        return torch.zeros(statements), torch.zeros(statements)
    entailed, _, contradicted = verdicts.view(-1, statements, len(NLI)).amax(0).unbind(-1)
    return torch.minimum(entailed, 1 - contradicted), contradicted
