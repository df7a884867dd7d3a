"""Direct preference optimization against a frozen copy of the stage before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kskt.chat import Example
from kskt.training import workers
from kskt.training.dropout import without_dropout
from kskt.training.logprobs import Passes, share_in_batches
from kskt.training.regularizer import Regularizer
from kskt.training.schedule import PlannedStep

Pair = tuple[Example, Example]  # chosen, rejected


def margins(policy: Sequence[Tensor], reference: Sequence[Tensor], beta: float) -> Tensor:
    """From token log-probabilities of replies that alternate chosen and rejected."""
    gains = torch.stack([(p - r).sum() for p, r in zip(policy, reference, strict=True)])
    return beta * (gains[0::2] - gains[1::2])


def _length(pair: Pair) -> int:
    return sum(len(example.ids) for example in pair)


@dataclass
class DPO:
    """DPO alone makes both replies less likely, and the model drifts to what neither of them said.

    `imitation` weighs a cross-entropy on the chosen reply against that (Pang et al., 2024).
    """

    model: Any
    reference: Any
    pairs: Sequence[Pair]
    beta: float
    micro_batch_tokens: int
    dtype: torch.dtype = torch.float32
    imitation: float = 0.0

    def __post_init__(self) -> None:
        without_dropout(self.model, self.reference)

    def __call__(self, step: PlannedStep) -> dict[str, Tensor | float]:
        batch, count = [self.pairs[row] for row in step.rows], len(step.rows)
        regularizer, passes = Regularizer(self.model, step.losses, 2 * count), Passes(self.dtype)
        labels = sum(sum(example.trained) for pair in batch for example in pair)
        sums = torch.zeros(4, device=self.model.device)
        for pairs in share_in_batches(self.model, batch, self.micro_batch_tokens):
            examples = [example for pair in pairs for example in pair]
            before = passes.frozen(self.reference, examples)
            if not examples:
                passes.idle(self.model)
                continue
            now, auxiliary = passes.learning(self.model, examples)
            margin = margins(now, before, self.beta)
            chosen = torch.stack([logprobs.mean() for logprobs in now[0::2]])
            loss = -(F.logsigmoid(margin) + self.imitation * chosen).sum() / count
            (loss + regularizer.loss(auxiliary)).backward()
            # The replies are the reference's own samples, so these estimate KL(reference, policy)
            # and, while that is small, the entropy.
            policy = torch.cat(now).detach()
            drift, surprise = (torch.cat(before) - policy).sum() / labels, -policy.sum() / labels
            sums += torch.stack([loss.detach(), margin.sum().detach() / count, drift, surprise])
        metrics = dict(zip(("loss", "margin", "kl", "entropy"), sums, strict=True))
        return metrics | {"tokens": sum(map(_length, workers.share(batch)))} | regularizer.finish()
