"""Several token sequences as one row, in which an opening that they share stands only once.

Sequences with nothing in common are simply packed. Shapes: T tokens in the row, N sequences of up
to L tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

SHORTEST_SHARED = 16  # Sharing less saves less than it costs in attention.


def common(one: Sequence[int], other: Sequence[int]) -> int:
    """The length of the opening that `other` can take from `one`. It keeps a token of its own."""
    length = len(
        list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other[:-1], strict=False)))
    )
    return length if length >= SHORTEST_SHARED else 0


class TreeMask(Tensor):
    """A boolean attention mask [1, 1, T, T] that attention does not read densely.

    Like torch's own `CausalBias`, it takes over `scaled_dot_product_attention`. Each sequence's new
    tokens attend to its path alone, so fused kernels apply and the work is not T squared.
    """

    runs: list[tuple[int, Tensor]]  # each sequence's count of new tokens, and its path

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            call = _attend if func is F.scaled_dot_product_attention else func
            return call(*args, **kwargs or {})


def _attend(q: Tensor, k: Tensor, v: Tensor, attn_mask: TreeMask, **options: Any) -> Tensor:
    sizes = [new for new, _ in attn_mask.runs]
    # On a CPU the backward pass of attention is several times slower in bf16 than in fp32.
    given, dtype = v.dtype, torch.float32 if v.is_cpu and v.dtype == torch.bfloat16 else v.dtype
    q, k, v, mixed = q.to(dtype), k.to(dtype), v.to(dtype), []
    for (new, path), queries, keys, values in zip(
        attn_mask.runs, *(t.split(sizes, 2) for t in (q, k, v)), strict=True
    ):
        options["is_causal"] = new == len(path)
        mask = None
        if not options["is_causal"]:
            keys, values = k.index_select(2, path), v.index_select(2, path)
            mask = q.new_ones(new, len(path), dtype=torch.bool).tril(len(path) - new)
        with torch.autocast("cpu", enabled=False):
            mixed.append(F.scaled_dot_product_attention(queries, keys, values, mask, **options))
    return torch.cat(mixed, 2).to(given)


@dataclass
class Tree:
    ids: Tensor  # [1, T]
    positions: Tensor  # [1, T]
    paths: Tensor  # [N, L] where each sequence's tokens are in the row, and -1 after its end
    home: Tensor  # [T] where each token of the row is among the N L
    mask: TreeMask

    @classmethod
    def of(cls, sequences: Sequence[list[int]], device: torch.device) -> "Tree":
        """A sequence shares with the one before it, so give like ones side by side."""
        ids: list[int] = []
        paths: list[list[int]] = [[]]
        taken = []
        for before, sequence in zip([[], *sequences], sequences, strict=False):
            taken.append(shared := common(before, sequence))
            paths.append([*paths[-1][:shared], *range(len(ids), len(ids) + len(sequence) - shared)])
            ids += sequence[shared:]
        routes = [torch.tensor(path, device=device) for path in paths[1:]]
        padded = pad_sequence(routes, True, -1)
        columns = torch.arange(padded.shape[1], device=device)
        new = (padded >= 0) & (columns >= torch.tensor(taken, device=device)[:, None])
        owners, positions = new.nonzero(as_tuple=True)
        on_path = new.new_zeros(len(routes), len(ids) + 1).scatter(1, padded + 1, True)[:, 1:]
        mask = on_path[owners].tril()[None, None].as_subclass(TreeMask)
        mask.runs = [(len(route) - n, route) for route, n in zip(routes, taken, strict=True)]
        row = torch.tensor([ids], device=device)
        return cls(row, positions[None], padded, new.flatten().nonzero()[:, 0], mask)

    def spread(self, values: Tensor) -> Tensor:
        """[1, T, ...] to [N, L, ...]. What follows a sequence's end means nothing."""
        return values[0][self.paths]

    def gathered(self, values: Tensor) -> Tensor:
        """[N, L, ...] to [1, T, ...]"""
        return values.flatten(0, 1)[None, self.home]
