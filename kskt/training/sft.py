"""Supervised fine-tuning: cross-entropy on the character's turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kskt.chat import Example
from kskt.training import workers
from kskt.training.logprobs import Passes, micro_batches
from kskt.training.regularizer import Regularizer
from kskt.training.schedule import PlannedStep


def _labels(examples: Sequence[Example]) -> int:
    return sum(sum(example.trained) for example in examples)


@dataclass
class SFT:
    model: Any
    examples: Sequence[Example]
    micro_batch_tokens: int
    dtype: torch.dtype = torch.float32

    def __call__(self, step: PlannedStep) -> dict[str, float]:
        batch = [self.examples[row] for row in step.rows]
        regularizer, passes = Regularizer(self.model, step.losses, len(batch)), Passes(self.dtype)
        labels, total = _labels(batch), 0.0  # of all workers
        for examples in self._mine(batch):
            if not examples:
                passes.idle(self.model)
                continue
            logprobs, auxiliary = passes.learning(self.model, examples)
            loss = -torch.cat(logprobs).sum() / labels
            (loss + regularizer.loss(auxiliary)).backward()
            total += loss.item()
        tokens = sum(len(example.ids) for example in workers.share(batch))
        return {"loss": total, "tokens": tokens} | regularizer.finish()

    def loss_on(self, held_out: Sequence[Example]) -> float:
        self.model.eval()
        found = [
            (Passes(self.dtype).frozen(self.model, each), each) for each in self._mine(held_out)
        ]
        self.model.train()
        mine = -sum(torch.cat(logprobs).sum().item() for logprobs, examples in found if examples)
        return workers.totals({"loss": mine}, self.model.device)["loss"] / _labels(held_out)

    def _mine(self, batch: Sequence[Example]) -> list[list[Example]]:
        return micro_batches(
            self.model, workers.share(batch), lambda e: [e], self.micro_batch_tokens
        )
