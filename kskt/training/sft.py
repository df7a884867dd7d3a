"""Supervised fine-tuning: cross-entropy on the character's turns, and unlikelihood on recitals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kskt.chat import Example
from kskt.training import workers
from kskt.training.logprobs import Passes, micro_batches
from kskt.training.regularizer import Regularizer
from kskt.training.schedule import PlannedStep

SUREST = 1 - 1e-5  # A certain token's unlikelihood would be infinite.


def unlikelihood(logprobs: Tensor) -> Tensor:
    """The sum of -log(1 - p)."""
    return -torch.log1p(-SUREST * logprobs.exp()).sum()


def _labels(examples: Sequence[Example]) -> int:
    return sum(sum(example.trained) for example in examples)


@dataclass
class SFT:
    """`recitals` has, by an example's number, one whose trained tokens are made less likely."""

    model: Any
    examples: Sequence[Example]
    micro_batch_tokens: int
    dtype: torch.dtype = torch.float32
    recitals: Mapping[int, Example] = field(default_factory=dict)
    recitation: float = 1.0

    def __call__(self, step: PlannedStep) -> dict[str, float]:
        batch = [self.examples[row] for row in step.rows]
        documents = sum(len(self._with_recital(row)) for row in step.rows)
        regularizer, passes = Regularizer(self.model, step.losses, documents), Passes(self.dtype)
        labels = _labels(batch)  # of all workers
        tokens = sum(len(example.ids) for example in workers.share(batch))
        metrics = {"loss": 0.0, "recitation_loss": 0.0, "tokens": tokens}
        mine = [self._with_recital(row) for row in workers.share(step.rows)]
        for rows in micro_batches(self.model, mine, list, self.micro_batch_tokens):
            if not rows:
                passes.idle(self.model)
                continue
            logprobs, auxiliary = passes.learning(self.model, [e for row in rows for e in row])
            wanted = torch.cat([torch.full((_labels([e]),), e is r[0]) for r in rows for e in r])
            found = torch.cat(logprobs)
            loss, recited = -found[wanted].sum() / labels, unlikelihood(found[~wanted]) / labels
            (loss + self.recitation * recited + regularizer.loss(auxiliary)).backward()
            metrics["loss"] += loss.item()
            metrics["recitation_loss"] += recited.item()
        return metrics | regularizer.finish()

    def loss_on(self, held_out: Sequence[Example]) -> float:
        self.model.eval()
        share = workers.share(held_out)
        batches = micro_batches(self.model, share, lambda e: [e], self.micro_batch_tokens)
        found = [(Passes(self.dtype).frozen(self.model, each), each) for each in batches]
        self.model.train()
        mine = -sum(torch.cat(logprobs).sum().item() for logprobs, examples in found if examples)
        return workers.totals({"loss": mine}, self.model.device)["loss"] / _labels(held_out)

    def _with_recital(self, row: int) -> list[Example]:
        return [self.examples[row], *([self.recitals[row]] if row in self.recitals else [])]
