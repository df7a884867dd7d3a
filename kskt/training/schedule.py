"""Which rows each step takes, at what learning rate, and with which auxiliary losses."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from kskt.training.regularizer import ALWAYS

SFT_PHASES = {"self": "consistency", "other": "understanding", "mutual": "balance"}


@dataclass(frozen=True)
class PlannedStep:
    phase: str
    rows: list[int]
    learning_rate: float
    losses: tuple[str, ...] = ALWAYS


def batches(rows: int, size: int, seed: int) -> Iterator[list[int]]:
    """Endless batches of row numbers, shuffled anew for each pass."""
    shuffler = random.Random(seed)
    while True:
        order = shuffler.sample(range(rows), rows)
        yield from (order[i : i + size] for i in range(0, rows, size))


def three_phases(
    rows: int,
    batch_size: int,
    epochs: Sequence[float],
    learning_rates: Sequence[float],
    warmup_steps: int,
    seed: int,
) -> list[PlannedStep]:
    """Each phase adds an auxiliary loss. The first warms up, and the last decays by a cosine."""
    stream = batches(rows, batch_size, seed)
    steps: list[PlannedStep] = []
    losses: tuple[str, ...] = ALWAYS
    for (phase, added), passes, peak in zip(
        SFT_PHASES.items(), epochs, learning_rates, strict=True
    ):
        losses += (added,)
        count = math.ceil(passes * math.ceil(rows / batch_size))
        for index, batch in enumerate(islice(stream, count)):
            rate = peak * min(1, (len(steps) + 1) / max(warmup_steps, 1))
            if phase == "mutual":
                rate *= (1 + math.cos(math.pi * index / count)) / 2
            steps.append(PlannedStep(phase, batch, rate, losses))
    return steps


def one_phase(
    phase: str, rows: int, batch_size: int, steps: int | None, learning_rate: float, seed: int
) -> list[PlannedStep]:
    taken = islice(batches(rows, batch_size, seed), steps or math.ceil(rows / batch_size))
    return [PlannedStep(phase, batch, learning_rate) for batch in taken]
