"""Supervised fine-tuning: cross-entropy on the character's turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kskt.chat import Example
from kskt.training import workers
from kskt.training.logprobs import micro_batches, token_logprobs
from kskt.training.regularizer import Regularizer
from kskt.training.schedule import PlannedStep


@dataclass
class SFT:
    model: Any
    examples: Sequence[Example]
    micro_batch_tokens: int

    def __call__(self, step: PlannedStep) -> dict[str, float]:
        batch = [self.examples[row] for row in step.rows]
        labels = sum(sum(example.trained) for example in batch)  # of all workers
        regularizer = Regularizer(self.model, step.losses, len(batch))
        mine, total = workers.share(batch), 0.0
        for examples in micro_batches(mine, lambda e: len(e.ids), self.micro_batch_tokens):
            logprobs, auxiliary = token_logprobs(self.model, examples, auxiliary=True)
            loss = -torch.cat(logprobs).sum() / labels
            (loss + regularizer.loss(auxiliary)).backward()
            total += loss.item()
        return {"loss": total, "tokens": sum(len(e.ids) for e in mine)} | regularizer.finish()
