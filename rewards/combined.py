"""The reward that ranks preference pairs and drives RAPO."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kskt.trace import Completion
from rewards import text
from rewards.apc import EMPTY_REPLY, APCScorer


@dataclass(frozen=True)
class CombinedReward:
    """APC of the visible reply, plus a bonus for a well-formed trace, less repetition."""

    scorer: APCScorer
    score: Literal["faithfulness", "delta_apc"]
    trace: float
    repetition: float

    def __call__(
        self, name: str, statements: Sequence[str], query: str, completions: Sequence[Completion]
    ) -> list[float]:
        scores = self.scorer.score(name, statements, query, [c.reply for c in completions])
        return [
            (getattr(score, self.score) if completion.reply else EMPTY_REPLY)
            + self.trace * completion.well_formed
            - self.repetition * text.repetition(completion.reply)
            for score, completion in zip(scores, completions, strict=True)
        ]
