"""Log-probabilities of the trained tokens of packed examples."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from kskt.chat import Example
from kskt.model.auxiliary_losses import Auxiliary
from kskt.model.modeling import KSKTForCausalLM
from kskt.precision import compute_dtype

T = TypeVar("T")
LOGITS_CHUNK = 1024


def micro_batches(rows: Sequence[T], length: Callable[[T], int], tokens: int) -> Iterator[list[T]]:
    """Runs of rows within a budget of tokens. A longer row goes alone."""
    batch: list[T] = []
    used = 0
    for row in rows:
        if batch and used + length(row) > tokens:
            yield batch
            batch, used = [], 0
        batch.append(row)
        used += length(row)
    if batch:
        yield batch


def autocast(model: Any) -> torch.autocast:
    """Weights stay in fp32, so that small updates are not rounded away."""
    enabled = compute_dtype(model.device) == torch.bfloat16
    return torch.autocast(model.device.type, torch.bfloat16, enabled=enabled)


def token_logprobs(
    model: Any, examples: Sequence[Example], *, temperature: float = 1.0, auxiliary: bool = False
) -> tuple[tuple[Tensor, ...], Auxiliary | None]:
    """For each example, log p of its trained tokens; and on request KSKT's auxiliary losses.

    The examples are packed into one row. Logits are made only where there is a label, in chunks.
    """
    ids = torch.tensor([t for e in examples for t in e.ids], device=model.device)
    positions = torch.cat([torch.arange(len(e.ids)) for e in examples]).to(model.device)
    trained = torch.tensor([t for e in examples for t in e.trained], device=model.device)
    (targets,) = torch.where(trained)
    extra = {"output_auxiliary": auxiliary} if isinstance(model, KSKTForCausalLM) else {}

    def score(hidden: Tensor, labels: Tensor) -> Tensor:
        logits = model.lm_head(hidden).float() / temperature
        return -F.cross_entropy(logits, labels, reduction="none")

    with autocast(model):
        output = model.model(
            input_ids=ids[None], position_ids=positions[None], use_cache=False, **extra
        )
        hidden = output.last_hidden_state[0, targets - 1]
        if len(targets) <= LOGITS_CHUNK:
            values = score(hidden, ids[targets])
        else:
            chunks = zip(hidden.split(LOGITS_CHUNK), ids[targets].split(LOGITS_CHUNK), strict=True)
            values = torch.cat([checkpoint(score, *c, use_reentrant=False) for c in chunks])
    return values.split([sum(e.trained) for e in examples]), output.get("auxiliary")
