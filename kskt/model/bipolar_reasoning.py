"""Bipolar Reasoning: the pretrained MLP is the fast path, and a few tokens also take a slow one.

Unlike the published module, it decides token by token, its chain attends only backwards, and the
slow output is the fast one plus a projection that starts at zero. The pre-gate is straight-through.
"""

from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .segments import Layout

BUDGETS = 5  # Budget b means 2 (b + 1) steps.
QUERY_CHUNK = 256  # Slow tokens of a row that attend at once, which bounds the mask's size.


class Thought(NamedTuple):
    output: Tensor  # [B, T, D]
    decisions: Tensor  # [B, T, 1 + BUDGETS] logits of the pre-gate, then of the budget head
    is_open: Tensor  # [B, T]


def step_counts(decisions: Tensor, is_open: Tensor) -> Tensor:
    return (decisions[..., 1:].argmax(-1) + 1) * 2 * is_open


class Chain(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.query = nn.Linear(size, size, bias=False)
        self.mlp = nn.Sequential(nn.Linear(2 * size, size), nn.GELU(), nn.Linear(size, size))
        self.norm = nn.LayerNorm(size)

    def forward(self, state: Tensor, steps: Tensor, memory: Tensor, visible: Tensor) -> Tensor:
        """`state` [R, N, W] takes `steps` [R, N], reading `memory` [R, S, W] where `visible`."""
        state, memory = state.unsqueeze(1), memory.unsqueeze(1)
        steps, anything = steps[:, None, :, None], visible.any(-1)[:, None, :, None]
        mask = torch.where(visible.unsqueeze(1) | ~anything, 0.0, -torch.inf).to(state.dtype)
        for step in range(max(int(steps.max()), 1)):
            read = F.scaled_dot_product_attention(self.query(state), memory, memory, mask)
            moved = self.norm(state + self.mlp(torch.cat([state, read * anything], -1)))
            state = torch.where(steps > step, moved, state)
        return state.squeeze(1)


class BipolarReasoning(nn.Module):
    def __init__(self, hidden_size: int, size: int, dropout: float, slow_share: float) -> None:
        super().__init__()
        self.slow_share = slow_share
        self.decide = nn.Parameter(torch.empty(1 + BUDGETS, 2 * hidden_size))
        self.decide_bias = nn.Parameter(torch.empty(1 + BUDGETS))
        self.enter = nn.Linear(2 * hidden_size, size)
        self.chain = Chain(size)
        self.out = nn.Parameter(torch.empty(hidden_size, size))
        self.post_gate = nn.Sequential(
            *(nn.Linear(3 * hidden_size, size), nn.GELU(), nn.Dropout(dropout)),
            *(nn.Linear(size, size), nn.GELU(), nn.Dropout(dropout)),
            *(nn.Linear(size, 1), nn.Sigmoid()),
        )

    def reset_parameters(self) -> None:
        # On normalized inputs the pre-gate's logit is about N(bias, 1), open on `slow_share`.
        init.normal_(self.decide, std=self.decide.shape[1] ** -0.5)
        init.copy_(
            self.decide_bias,
            torch.tensor([NormalDist().inv_cdf(self.slow_share), *[0.0] * BUDGETS]),
        )
        init.zeros_(self.out)

    def forward(self, x: Tensor, fast: Tensor, memory: Tensor, layout: Layout) -> Thought:
        # Pretrained MLPs give a few tokens outputs in the thousands, which would saturate a gate.
        both = F.layer_norm(torch.stack([x, fast], 2), x.shape[2:]).flatten(2)
        decisions = F.linear(both, self.decide, self.decide_bias)
        is_open = (decisions[..., 0] > 0) & layout.real
        # In training every parameter takes part in every step, so that all workers agree.
        if not self.training and not is_open.any():
            return Thought(fast, decisions, is_open)

        rows, columns = is_open.nonzero(as_tuple=True)
        inputs, chosen, quick = both[rows, columns], decisions[rows, columns], fast[rows, columns]
        steps = (chosen[:, 1:].argmax(-1) + 1) * 2
        state = self._think(self.enter(inputs), steps, is_open, rows, columns, memory, layout)
        extra = F.linear(state, self.out)
        slow = F.layer_norm(quick + extra, x.shape[2:])
        extra = (1 - self.post_gate(torch.cat([inputs, slow], -1))) * extra
        if torch.is_grad_enabled():
            chance = chosen[:, :1].sigmoid()
            extra = extra * (1 + (chance - chance.detach()))
        output = fast.index_put((rows, columns), extra.to(fast.dtype), accumulate=True)
        return Thought(output, decisions, is_open)

    def _think(
        self,
        state: Tensor,
        steps: Tensor,
        is_open: Tensor,
        rows: Tensor,
        columns: Tensor,
        memory: Tensor,
        layout: Layout,
    ) -> Tensor:
        """Run the chain on the open tokens, laid out in a grid with one row a sequence."""
        used, row = rows.unique_consecutive(return_inverse=True)
        rank = (is_open.cumsum(1) - 1)[rows, columns]
        width = int(rank.max()) + 1 if len(rows) else 1
        used = used if len(rows) else rows.new_zeros(1)

        def grid(values: Tensor) -> Tensor:
            empty = values.new_zeros(len(used), width, *values.shape[1:])
            return empty.index_put((row, rank), values)

        index = torch.arange(memory.shape[1], device=memory.device)
        last = columns + (memory.shape[1] - is_open.shape[1])
        facts = grid(torch.stack([steps, layout.starts[rows, columns], last], -1))
        memory, readable = memory[used], layout.readable[used, None]
        done = []
        for part, fact in zip(
            grid(state).split(QUERY_CHUNK, 1), facts.split(QUERY_CHUNK, 1), strict=True
        ):
            visible = readable & (index >= fact[..., 1:2]) & (index <= fact[..., 2:])
            done.append(self.chain(part, fact[..., 0], memory, visible))
        return torch.cat(done, 1)[row, rank]
