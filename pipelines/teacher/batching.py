"""Continuous batching for a causal language model, with every shared prefix computed once.

All live sequences form one tree of tokens. Each token has a slot in a single key-value store, and
the attention mask lets a token see its ancestors. So a step is one forward pass with no padding,
whether a sequence is reading its prompt, being fed a label or sampling.
"""

import heapq
from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AttentionInterface

# It yields the tokens to append, and is sent the logits that follow them.
Writer = Generator[list[int], Tensor, None]
ROOT = -1
GROWTH = 512
NEWCOMERS = 2  # Prompts read in one step. Attention over many at once is mostly masked out.


def _attention(
    _: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Given a mask, transformers' own would copy the whole store for each group of heads."""
    mixed = F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=mask is None, scale=options.get("scaling"), enable_gqa=True
    )
    return mixed.transpose(1, 2).contiguous(), None


AttentionInterface.register("token_tree", _attention)


class TokenTree:
    """Gives each distinct prefix a slot, and frees it with the last sequence that uses it."""

    def __init__(self) -> None:
        self.size = 0
        self._slots: dict[tuple[int, int], int] = {}
        self._edges: dict[int, tuple[int, int]] = {}
        self._users: Counter[int] = Counter()
        self._free: list[int] = []

    def extend(self, parent: int, token: int) -> tuple[int, bool]:
        """The slot of `token` after `parent`, and whether it is new."""
        edge = (parent, token)
        new = edge not in self._slots
        if new:
            slot = heapq.heappop(self._free) if self._free else self.size
            self.size = max(self.size, slot + 1)
            self._slots[edge], self._edges[slot] = slot, edge
        self._users[self._slots[edge]] += 1
        return self._slots[edge], new

    def release(self, path: Iterable[int]) -> None:
        for slot in path:
            self._users[slot] -= 1
            if not self._users[slot]:
                del self._slots[self._edges.pop(slot)]
                heapq.heappush(self._free, slot)


class SlotCache:
    """The `update` of a transformers cache, writing to chosen slots instead of appending."""

    def __init__(self) -> None:
        self.slots = torch.empty(0)
        self.size = 0
        self._layers: dict[int, Tensor] = {}  # each [keys and values, 1, heads, capacity, head_dim]

    def update(self, keys: Tensor, values: Tensor, layer: int, **_: Any) -> tuple[Tensor, Tensor]:
        new = torch.stack([keys, values])
        store = self._layers.get(layer, new[..., :0, :])
        if store.shape[3] < self.size:
            store = F.pad(store, (0, 0, 0, self.size + GROWTH - store.shape[3]))
        self._layers[layer] = store.index_copy_(3, self.slots, new)
        return store[0, ..., : self.size, :], store[1, ..., : self.size, :]


@dataclass
class _Sequence:
    writer: Writer
    pending: list[int]
    path: list[int] = field(default_factory=list)


@torch.inference_mode()
def run(model: Any, writers: Iterable[Writer], width: int) -> int:
    """Drive every writer to its end, `width` at a time. Returns the number of tokens computed."""
    model.set_attn_implementation("token_tree")
    tree, cache, waiting = TokenTree(), SlotCache(), iter(writers)
    live: list[_Sequence] = []
    finished: list[_Sequence] = []
    computed = 0
    while True:
        newcomers = islice(waiting, min(width - len(live), NEWCOMERS))
        live += [_Sequence(writer, next(writer)) for writer in newcomers]
        if not live:
            return computed
        tokens, fresh = _place(tree, live)
        # Only now, so that a newcomer has taken over the prefix it shares with one that left.
        for sequence in finished:
            tree.release(sequence.path)
        logits = _forward(model, cache, tree.size, live, tokens, fresh)
        computed += len(tokens)
        stepped, live, finished = live, [], []
        for sequence, row in zip(stepped, logits, strict=True):
            try:
                sequence.pending = sequence.writer.send(row)
                live.append(sequence)
            except StopIteration:
                finished.append(sequence)


def _place(tree: TokenTree, live: list[_Sequence]) -> tuple[list[int], list[list[int]]]:
    """The tokens to compute, and for each sequence their positions in it."""
    tokens: list[int] = []
    fresh: list[list[int]] = []
    for sequence in live:
        fresh.append([])
        for left, token in zip(range(len(sequence.pending), 0, -1), sequence.pending, strict=True):
            slot, new = tree.extend(sequence.path[-1] if sequence.path else ROOT, token)
            if new or left == 1:  # The last token is needed for its logits, shared or not.
                tokens.append(token)
                fresh[-1].append(len(sequence.path))
            sequence.path.append(slot)
    return tokens, fresh


def _forward(
    model: Any,
    cache: SlotCache,
    size: int,
    live: list[_Sequence],
    tokens: list[int],
    fresh: list[list[int]],
) -> Tensor:
    """The next-token logits of each live sequence."""
    visible, slots, positions = [], [], []
    for sequence, new in zip(live, fresh, strict=True):
        path, at = torch.tensor(sequence.path), torch.tensor(new)
        position_of_slot = torch.full((size,), len(path))
        position_of_slot[path] = torch.arange(len(path))
        visible.append(position_of_slot <= at[:, None])
        slots.append(path[at])
        positions.append(at)
    device, mask = model.device, torch.where(torch.cat(visible), 0.0, -torch.inf)
    cache.slots, cache.size = torch.cat(slots).to(device), size
    last = torch.tensor([len(new) for new in fresh]).cumsum(0) - 1
    output = model(
        input_ids=torch.tensor([tokens], device=device),
        position_ids=torch.cat(positions)[None].to(device),
        attention_mask=mask[None, None].to(device, model.dtype),
        cache=cache,
        use_cache=False,
        logits_to_keep=last.to(device),
    )
    logits: Tensor = output.logits[0].float().cpu()
    return logits
