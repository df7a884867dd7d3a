"""Data parallelism: each worker takes a share of a step's rows, and sums are exchanged."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def share(rows: Sequence[T]) -> Sequence[T]:
    """This worker's rows. It may get none."""
    return rows[rank() :: size()]


def add_up(tensor: Tensor) -> Tensor:
    """In place, the sum over all workers."""
    if size() > 1:
        dist.all_reduce(tensor)
    return tensor


def totals(values: dict[str, float], device: torch.device) -> dict[str, float]:
    """Sums over all workers, each of which must give the same names."""
    sums = add_up(torch.tensor(list(values.values()), dtype=torch.float64, device=device))
    return dict(zip(values, sums.tolist(), strict=True))
