"""Train a discriminator on labels, calibrate it, and measure it."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from torch import Tensor
from torch.nn import functional as F
from transformers import get_linear_schedule_with_warmup

from kskt.precision import autocast, compute_dtype
from rewards.discriminator import Discriminator, Pair

BINS = 10
PART = 8  # Labels of like length in one pass. A step mixes several such parts.


class Label(NamedTuple):
    pair: Pair
    probabilities: tuple[float, ...]


def step_count(labels: int, batch_size: int, epochs: int) -> int:
    return epochs * math.ceil(math.ceil(labels / PART) / math.ceil(batch_size / PART))


def _steps(labels: Sequence[Label], batch_size: int, epochs: int) -> Iterator[list[list[Label]]]:
    shuffler, size = random.Random(0), math.ceil(batch_size / PART)
    for _ in range(epochs):
        ordered = sorted(labels, key=lambda x: len("".join(x.pair)) + shuffler.uniform(0, 20))
        parts = [ordered[i : i + PART] for i in range(0, len(ordered), PART)]
        shuffler.shuffle(parts)
        yield from (parts[i : i + size] for i in range(0, len(parts), size))


def _trainable(student: Discriminator, layers: int | None) -> list[Tensor]:
    """Never the embeddings: they are most of a small model, and few of their rows would be seen."""
    model = student.model
    stacks = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    early = [layer for stack in stacks for layer in stack[: -(layers or len(stack))]]
    for module in [model.get_input_embeddings(), *early]:
        module.requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "embed" in name or "encoder.LayerNorm" in name:  # DeBERTa's, of its positions
            parameter.requires_grad_(False)
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def fit(
    student: Discriminator,
    labels: Sequence[Label],
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    layers: int | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Cross-entropy against the labels' probabilities, without dropout."""
    trainable, device = _trainable(student, layers), student.model.device
    optimizer = torch.optim.AdamW(trainable, lr=learning_rate, fused=True)
    steps = step_count(len(labels), batch_size, epochs)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for parts in _steps(labels, batch_size, epochs):
        for part in parts:
            with autocast(device, compute_dtype(device)):
                own = student.forward([label.pair for label in part])
            targets = torch.tensor([label.probabilities for label in part])
            loss = F.cross_entropy(student.calibrated(own), targets, reduction="sum")
            (loss / batch_size).backward()
        torch.nn.utils.clip_grad_norm_(trainable, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        advance(1)


def classes(labels: Sequence[Label]) -> Tensor:
    return torch.tensor([label.probabilities for label in labels]).argmax(-1)


def calibrate(student: Discriminator, logits: Tensor, truth: Tensor) -> bool:
    """Refit the map from its own logits to classes, unless some class has no label."""
    if len(truth.unique()) < len(student.classes):
        return False
    regression = LogisticRegression(max_iter=1000).fit(logits.numpy(), truth.numpy())
    weight = torch.tensor(regression.coef_, dtype=torch.float)
    bias = torch.tensor(regression.intercept_, dtype=torch.float)
    missing = len(student.classes) - len(weight)  # With two classes, the first's logit is 0.
    student.weight, student.bias = F.pad(weight, (0, 0, missing, 0)), F.pad(bias, (missing, 0))
    return True


def reliability(probabilities: Tensor, truth: Tensor) -> list[tuple[float, float, int]]:
    """For each tenth of confidence that occurs: its mean, the accuracy there, and the count."""
    confidence, chosen = probabilities.max(-1)
    bins = (confidence * BINS).long().clamp_max(BINS - 1)
    return [
        (float(confidence[at].mean()), float((chosen == truth)[at].float().mean()), int(at.sum()))
        for at in (bins == number for number in bins.unique())
    ]


def measure(probabilities: Tensor, truth: Tensor) -> dict[str, float]:
    """AUC is the mean over classes, each against the rest. It needs two classes to be present."""
    chosen, present = probabilities.argmax(-1), truth.unique()
    gaps = (abs(said - right) * n for said, right, n in reliability(probabilities, truth))
    found = {
        "labels": len(truth),
        "accuracy": float((chosen == truth).float().mean()),
        "macro_f1": float(f1_score(truth, chosen, average="macro", zero_division=0)),
        "calibration_error": sum(gaps) / len(truth),
        "log_loss": float(F.nll_loss(probabilities.clamp_min(1e-9).log(), truth)),
    }
    if len(present) > 1:
        areas = [float(roc_auc_score(truth == c, probabilities[:, c])) for c in present]
        found["auc"] = sum(areas) / len(areas)
    return found
