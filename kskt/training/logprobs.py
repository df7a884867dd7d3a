"""Log-probabilities of the trained tokens of examples."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from kskt.chat import Example
from kskt.model.auxiliary_losses import Auxiliary, auxiliary_losses
from kskt.model.layer import Signals
from kskt.model.modeling import KSKTForCausalLM
from kskt.model.segments import PADDING, Layout
from kskt.precision import compute_dtype

T = TypeVar("T")
LOGITS_CHUNK = 1024
# Sharing a prompt takes two passes, so it must leave no more than this part of the tokens.
WORTH_SHARING = 0.8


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

    Logits are made only where there is a label, in chunks.
    """
    labels = torch.tensor(
        [t for e in examples for t, trained in zip(e.ids, e.trained, strict=True) if trained],
        device=model.device,
    )
    auxiliary = auxiliary and isinstance(model, KSKTForCausalLM)

    def score(hidden: Tensor, labels: Tensor) -> Tensor:
        logits = model.lm_head(hidden).float() / temperature
        return -F.cross_entropy(logits, labels, reduction="none")

    with autocast(model):
        if shared := _shared_length(model, examples):
            hidden, losses = _after_shared_prompt(model, examples, shared, auxiliary)
        else:
            hidden, losses = _packed(model, examples, auxiliary)
        if len(labels) <= LOGITS_CHUNK:
            values = score(hidden, labels)
        else:
            chunks = zip(hidden.split(LOGITS_CHUNK), labels.split(LOGITS_CHUNK), strict=True)
            values = torch.cat([checkpoint(score, *c, use_reentrant=False) for c in chunks])
    return values.split([sum(e.trained) for e in examples]), losses


def _packed(
    model: Any, examples: Sequence[Example], auxiliary: bool
) -> tuple[Tensor, Auxiliary | None]:
    """The states that predict the trained tokens, from one row that holds every example."""
    ids = torch.tensor([t for e in examples for t in e.ids], device=model.device)
    positions = torch.cat([torch.arange(len(e.ids)) for e in examples]).to(model.device)
    trained = torch.tensor([t for e in examples for t in e.trained], device=model.device)
    extra = {"output_auxiliary": True} if auxiliary else {}
    output = model.model(
        input_ids=ids[None], position_ids=positions[None], use_cache=False, **extra
    )
    return output.last_hidden_state[0, :-1][trained[1:]], output.get("auxiliary")


def _shared_length(model: Any, examples: Sequence[Example]) -> int:
    """How many opening tokens to read once for all the examples. None of them predicts a label."""
    if model.training and model.is_activation_checkpointing:  # It drops the cache.
        return 0
    columns = zip(*(zip(e.ids, e.trained[1:], strict=False) for e in examples), strict=False)
    common = takewhile(lambda column: len(set(column)) == 1 and not column[0][1], columns)
    shared, lengths = len(list(common)), [len(example.ids) for example in examples]
    tokens = shared + len(examples) * (max(lengths) - shared)
    return shared if tokens <= WORTH_SHARING * sum(lengths) else 0


def _after_shared_prompt(
    model: Any, examples: Sequence[Example], shared: int, auxiliary: bool
) -> tuple[Tensor, Auxiliary | None]:
    """As `_packed`, with a row for each example's end. Gradients flow back through the cache."""
    ids = pad_sequence([torch.tensor(e.ids) for e in examples], True, PADDING).to(model.device)
    trained = pad_sequence([torch.tensor(e.trained) for e in examples], True).to(model.device)
    extra = {"output_signals": True} if auxiliary else {}
    prompt = model.model(input_ids=ids[:1, :shared], use_cache=True, **extra)
    prompt.cache.batch_repeat_interleave(len(examples))
    ends = model.model(
        input_ids=ids[:, shared:].clamp_min(0),
        attention_mask=(ids != PADDING).long(),
        cache=prompt.cache,
        **extra,
    )
    hidden = ends.last_hidden_state[:, :-1][trained[:, shared + 1 :]]
    if not auxiliary:
        return hidden, None
    config = model.config
    signals = list(map(_joined, prompt.signals, ends.signals))
    edges = [model.model.layers[index].budget_edges for index in config.kskt_layers]
    layout = Layout.of(ids, torch.zeros_like(ids), config.role_headers, None, 0)
    return hidden, auxiliary_losses(signals, edges, layout, config.slow_share)


def _joined(prompt: Signals, ends: Signals) -> Signals:
    whole = {
        name: torch.cat([getattr(prompt, name).expand(len(end), *[-1] * (end.dim() - 1)), end], 1)
        for name, end in vars(ends).items()
        if end is not None
    }
    return Signals(**whole)
