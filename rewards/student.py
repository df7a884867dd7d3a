"""One discriminator, from its labels to a folder: fit, calibrate, and compare with its start."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rewards import distillation
from rewards.discriminator import Discriminator
from rewards.distillation import Label

Measures = dict[str, Any]


def distill(
    start: str,
    classes: Sequence[str],
    labels: Mapping[str, Sequence[Label]],
    folder: Path,
    advance: Callable[[int], None] = lambda _: None,
    **fitting: Any,
) -> dict[str, Any]:
    """Fits on the labels of "train", calibrates on "validation", and measures on the rest too.

    The folder gets the student, or its calibrated start if the student is worse on validation.
    """
    model = Discriminator(start, classes)
    stock = model.weight, model.bias
    before, untrained = _assessed(model, labels)
    model.save(folder)
    model.weight, model.bias = stock
    distillation.fit(model, labels["train"], advance=advance, **fitting)
    after, student = _assessed(model, labels)
    losses = [found.get("validation", {}).get("log_loss", 0) for found in (before, after)]
    if better := losses[1] <= losses[0]:
        model.save(folder)
    return {
        "training_labels": len(labels["train"]),
        "used": "student" if better else "untrained",
        "untrained": before,
        "student": after,
        "reliability": {"untrained": untrained, "student": student},
    }


def _assessed(model: Discriminator, labels: Mapping[str, Sequence[Label]]) -> tuple[Measures, Any]:
    """Calibrates the model. Returns its measures by split, and its reliability on test labels."""
    held_out = {
        split: (model.logits([label.pair for label in rows]), distillation.classes(rows))
        for split, rows in labels.items()
        if rows and split != "train"
    }
    found: Measures = {
        "calibrated": "validation" in held_out
        and distillation.calibrate(model, *held_out["validation"])
    }
    curve = []
    for split, (logits, truth) in held_out.items():
        probabilities = model.calibrated(logits).softmax(-1)
        found[split] = distillation.measure(probabilities, truth)
        if split == "test":
            curve = distillation.reliability(probabilities, truth)
    return found, curve
