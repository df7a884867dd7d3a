"""Train a discriminator on labels, calibrate it, and measure it."""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from torch.nn import functional as F
from transformers import get_linear_schedule_with_warmup

from kskt.training.schedule import batches
from rewards.discriminator import Discriminator, Pair


class Label(NamedTuple):
    pair: Pair
    probabilities: tuple[float, ...]


def step_count(labels: int, batch_size: int, epochs: int) -> int:
    return epochs * math.ceil(labels / batch_size)


def fit(
    student: Discriminator,
    labels: Sequence[Label],
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Cross-entropy against the labels' probabilities."""
    torch.manual_seed(0)
    # The embeddings are most of a small model's weights, and few rows of them would be seen.
    student.model.get_input_embeddings().requires_grad_(False)
    trainable = [p for p in student.model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trainable, lr=learning_rate, fused=True)
    steps = step_count(len(labels), batch_size, epochs)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    student.model.train()
    for rows in islice(batches(len(labels), batch_size, seed=0), steps):
        logits = student.calibrated(student.forward([labels[row].pair for row in rows]))
        targets = torch.tensor([labels[row].probabilities for row in rows])
        F.cross_entropy(logits, targets).backward()
        torch.nn.utils.clip_grad_norm_(trainable, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        advance(1)
    student.model.eval()


def _classes(labels: Sequence[Label]) -> torch.Tensor:
    return torch.tensor([label.probabilities for label in labels]).argmax(-1)


def calibrate(student: Discriminator, labels: Sequence[Label]) -> bool:
    """Refit the map from logits to classes, unless some class has no label to fit it on."""
    if not labels or len(_classes(labels).unique()) < len(student.classes):
        return False
    logits = student.logits([label.pair for label in labels])
    regression = LogisticRegression(max_iter=1000).fit(logits.numpy(), _classes(labels).numpy())
    weight = torch.tensor(regression.coef_, dtype=torch.float)
    bias = torch.tensor(regression.intercept_, dtype=torch.float)
    missing = len(student.classes) - len(weight)  # With two classes, the first's logit is 0.
    student.weight, student.bias = F.pad(weight, (0, 0, missing, 0)), F.pad(bias, (missing, 0))
    return True


def measure(student: Discriminator, labels: Sequence[Label]) -> dict[str, float]:
    if not labels:
        return {"labels": 0}
    truth = _classes(labels)
    logits = student.calibrated(student.logits([label.pair for label in labels]))
    return {
        "labels": len(labels),
        "accuracy": float((logits.argmax(-1) == truth).float().mean()),
        "macro_f1": float(f1_score(truth, logits.argmax(-1), average="macro", zero_division=0)),
        "log_loss": float(F.cross_entropy(logits, truth)),
    }
