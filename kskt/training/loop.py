"""The training loop. An objective computes a step's gradients; the loop does the rest."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kskt.model.layer import PARTS
from kskt.training import checkpoints, workers
from kskt.training.schedule import PlannedStep

# Runs the backward passes of a step, and returns this worker's part of each metric. The parts add
# up over workers, and `loss` and `tokens` are among them.
Objective = Callable[[PlannedStep], dict[str, float]]
Progress = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class LoopOptions:
    folder: Path
    checkpoint_every: int
    new_parts_rate: float = 1.0
    seed: int = 0


def train(
    model: Any,
    objective: Objective,
    plan: Sequence[PlannedStep],
    options: LoopOptions,
    progress: Progress,
) -> None:
    """Take the planned steps, after any that the folder's checkpoint already holds."""
    trainable = [p for p in model.parameters() if p.requires_grad]
    optimizer = _optimizer(model, options.new_parts_rate)
    resumed = saved = checkpoints.restore(options.folder, model, optimizer)
    model.train()
    for number, step in enumerate(plan[resumed:], resumed + 1):
        started = time.perf_counter()
        torch.manual_seed(hash((options.seed, number, workers.rank())) % 2**63)
        # Zeros, not None: a worker without rows still takes part in every sum.
        for parameter in trainable:
            parameter.grad = torch.zeros_like(parameter)
        metrics = workers.totals(objective(step), model.device)
        for parameter in trainable:
            workers.add_up(parameter.grad)
        norm = float(torch.nn.utils.clip_grad_norm_(trainable, 1.0))
        if not math.isfinite(metrics["loss"] + norm):
            raise FloatingPointError(
                f"The loss or its gradient is not finite at step {number}, on rows {step.rows}. "
                "Lower the learning rate."
            )
        for group in optimizer.param_groups:
            group["lr"] = step.learning_rate * group["rate"]
        optimizer.step()
        seconds = time.perf_counter() - started

        # After the last step the caller saves the model itself.
        if number % options.checkpoint_every == 0 and number < len(plan):
            saved = number
            if workers.rank() == 0:
                checkpoints.save(options.folder, number, model, optimizer)
        place = {"step": number, "steps": len(plan), "phase": step.phase}
        state = {"checkpoint_step": saved, "resumed_from_step": resumed}
        speed = {"tokens_per_second": metrics["tokens"] / seconds}
        rates = {"learning_rate": step.learning_rate, "gradient_norm": norm}
        progress(place | state | metrics | speed | rates)
    model.eval()


def _optimizer(model: Any, new_parts_rate: float) -> torch.optim.Optimizer:
    pretrained: list[torch.Tensor] = []
    new: list[torch.Tensor] = []
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            (new if any(f"{part}." in name for part in PARTS) else pretrained).append(parameter)
    groups = [{"params": pretrained, "rate": 1.0}, {"params": new, "rate": new_parts_rate}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0.01, fused=True)
