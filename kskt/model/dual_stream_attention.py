"""Dual-Stream Axial Attention: a self stream that favours the role, an other stream the user.

The self stream is the layer's pretrained attention, and the other stream starts as its copy. They
run as two groups of heads in one attention call. The bias on role or user keys is one more channel
of the queries and keys, so that no T x T bias is ever built.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .segments import Layout

EXTRA_CHANNELS = 8  # One is used. Fused kernels want a multiple of 8.


class Streams(NamedTuple):
    own: Tensor  # [B, T, D]
    other: Tensor  # [B, T, D]
    balance: Tensor  # [B, T, 1] the self stream's share


class StreamInputs(NamedTuple):
    """What the attention of every KSKT layer shares in one forward pass."""

    cos: Tensor  # [B, T, 1, head_dim]
    signed_sin: Tensor  # [B, T, 1, head_dim] with the first half negated
    key_marks: Tensor  # [B, T, 2 kv_heads, EXTRA_CHANNELS] channel 0 is 1 on a favoured key

    @classmethod
    def of(cls, rotary: tuple[Tensor, Tensor], layout: Layout, kv_heads: int) -> "StreamInputs":
        cos, sin = (part.unsqueeze(2) for part in rotary)
        first, second = sin.chunk(2, -1)
        marks = F.pad(layout.members.to(cos.dtype), (0, EXTRA_CHANNELS - 1))
        return cls(cos, torch.cat([-first, second], -1), marks.repeat_interleave(kv_heads, 2))


class DualStreamAxialAttention(nn.Module):
    def __init__(self, other: Any, hidden_size: int) -> None:
        super().__init__()
        self.other = other
        self.key_bias = nn.Parameter(torch.empty(2))  # role keys in self, user keys in other
        self.gate = nn.Linear(hidden_size, 1)

    def reset_parameters(self) -> None:
        init.zeros_(self.key_bias)

    def forward(
        self, x: Tensor, own: Any, shared: StreamInputs, mask: Tensor | None, cache: Any
    ) -> Streams:
        (q_own, k_own, v_own), (q_other, k_other, v_other) = _heads(own, x), _heads(self.other, x)
        batch, length, heads, size = q_own.shape
        rotated = torch.cat([q_own, q_other, k_own, k_other], 2)
        rotated = torch.addcmul(
            rotated * shared.cos, rotated.roll(size // 2, -1), shared.signed_sin
        )

        # Keys are zero in the unused channels, so the bias can fill all the queries' extra ones.
        bias = (self.key_bias / own.scaling).view(2, 1, 1).expand(2, heads, EXTRA_CHANNELS)
        bias = bias.flatten(0, 1).expand(batch, length, -1, -1)
        extended = torch.cat([rotated, torch.cat([bias, shared.key_marks], 2)], -1).transpose(1, 2)
        q, k = extended[:, : 2 * heads], extended[:, 2 * heads :]
        v = F.pad(torch.cat([v_own, v_other], 2), (0, EXTRA_CHANNELS)).transpose(1, 2)
        if cache is not None:
            k, v = cache.update(k, v, own.layer_idx)

        dropout = own.attention_dropout if self.training else 0.0
        mixed, _ = sdpa_attention_forward(own, q, k, v, mask, dropout=dropout, scaling=own.scaling)
        from_own, from_other = mixed[..., :size].reshape(batch, length, 2, -1).unbind(2)
        return Streams(own.o_proj(from_own), self.other.o_proj(from_other), self.gate(x).sigmoid())


def _heads(attention: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shape = (*x.shape[:2], -1, attention.head_dim)
    q, k = attention.q_proj(x).view(shape), attention.k_proj(x).view(shape)
    if hasattr(attention, "q_norm"):
        q, k = attention.q_norm(q), attention.k_norm(k)
    return q, k, attention.v_proj(x).view(shape)
