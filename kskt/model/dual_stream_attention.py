"""Dual-Stream Axial Attention: a self stream that favours the role, an other stream the user.

The self stream is the layer's pretrained attention, and the other stream starts as its copy. They
run as two groups of heads in one attention call. No T x T bias is ever built: the bias on role or
user keys is one row that all queries share or, where the fused kernel cannot take that, one more
channel of the queries and keys.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .cache import remember
from .linear import Linear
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
    favoured: Tensor  # [B, 2, kv_heads, S] 1.0 on the role's keys, then on the user's

    @classmethod
    def of(cls, rotary: tuple[Tensor, Tensor], layout: Layout, kv_heads: int) -> "StreamInputs":
        cos, sin = (part.unsqueeze(2) for part in rotary)
        first, second = sin.chunk(2, -1)
        favoured = layout.speakers.permute(0, 2, 3, 1).to(cos.dtype).expand(-1, -1, kv_heads, -1)
        return cls(cos, torch.cat([-first, second], -1), favoured.contiguous())


class DualStreamAxialAttention(nn.Module):
    def __init__(self, other: Any, hidden_size: int) -> None:
        super().__init__()
        self.other = other
        for name, old in other.named_children():
            if isinstance(old, nn.Linear):
                new = Linear(old.in_features, old.out_features, device="meta")
                new.weight, new.bias = old.weight, old.bias
                setattr(other, name, new)
        self.key_bias = nn.Parameter(torch.empty(2))  # role keys in self, user keys in other
        self.gate = nn.Linear(hidden_size, 1)

    def reset_parameters(self) -> None:
        init.zeros_(self.key_bias)

    def forward(
        self, x: Tensor, own: Any, shared: StreamInputs, mask: Tensor | None, cache: Any
    ) -> Streams:
        (q_own, k_own, v_own), (q_other, k_other, v_other) = _heads(own, x), _heads(self.other, x)
        batch, length, heads, size = q_own.shape
        both = torch.cat([q_own, q_other, k_own, k_other], 2)
        both = both.roll(size // 2, -1).mul_(shared.signed_sin).addcmul_(both, shared.cos)
        q, k = both.transpose(1, 2).tensor_split([2 * heads], 1)
        k, v = remember(cache, own.layer_idx, k, torch.cat([v_own, v_other], 2).transpose(1, 2))

        if length == 1 and not self.training:
            mixed = self._one_query(q, k, v, own, shared.favoured, mask)
        elif mask is None and x.is_cpu and not (self.training or torch.is_grad_enabled()):
            mixed = self._bias_as_row(q, k, v, own, shared.favoured)
        else:
            mixed = self._bias_as_channel(q, k, v, own, shared.favoured, mask)
        from_own, from_other = mixed.reshape(batch, length, 2, -1).unbind(2)
        return Streams(own.o_proj(from_own), self.other.o_proj(from_other), self.gate(x).sigmoid())

    def _row(self, favoured: Tensor) -> Tensor:
        """[B, 2 kv_heads, 1, S] the bias on each key."""
        return (favoured * self.key_bias.view(2, 1, 1)).view(
            len(favoured), -1, 1, favoured.shape[3]
        )

    def _one_query(
        self, q: Tensor, k: Tensor, v: Tensor, own: Any, favoured: Tensor, mask: Tensor | None
    ) -> Tensor:
        bias = self._row(favoured)
        if mask is not None:
            hidden = torch.finfo(q.dtype).min
            bias = bias.where(mask, hidden) if mask.dtype == torch.bool else bias + mask
        # The heads that share their keys stand in for a sequence of queries.
        q = q.reshape(*k.shape[:2], -1, k.shape[3])
        return F.scaled_dot_product_attention(q, k, v, bias, scale=own.scaling)

    def _bias_as_row(self, q: Tensor, k: Tensor, v: Tensor, own: Any, favoured: Tensor) -> Tensor:
        """The CPU's kernel takes a bias together with `is_causal`, but gives it no gradient."""
        bias = self._row(favoured).repeat_interleave(own.num_key_value_groups, 1)
        return F.scaled_dot_product_attention(
            q, k, v, bias, is_causal=True, scale=own.scaling, enable_gqa=True
        ).transpose(1, 2)

    def _bias_as_channel(
        self, q: Tensor, k: Tensor, v: Tensor, own: Any, favoured: Tensor, mask: Tensor | None
    ) -> Tensor:
        # Keys are zero in the unused channels, so the bias can fill all the queries' extra ones.
        bias = (self.key_bias / own.scaling).repeat_interleave(q.shape[1] // 2).view(-1, 1, 1)
        marks = F.pad(favoured.flatten(1, 2).unsqueeze(3), (0, EXTRA_CHANNELS - 1))
        mixed: Tensor = sdpa_attention_forward(
            own,
            torch.cat([q, bias.to(q.dtype).expand(*q.shape[:3], EXTRA_CHANNELS)], -1),
            torch.cat([k, marks.to(k.dtype)], -1),
            F.pad(v, (0, EXTRA_CHANNELS)),
            mask,
            dropout=own.attention_dropout if self.training else 0.0,
            scaling=own.scaling,
        )[0]
        return mixed[..., :-EXTRA_CHANNELS]


def _heads(attention: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shape = (*x.shape[:2], -1, attention.head_dim)
    q, k = attention.q_proj(x).view(shape), attention.k_proj(x).view(shape)
    if hasattr(attention, "q_norm"):
        q, k = attention.q_norm(q), attention.k_norm(k)
    return q, k, attention.v_proj(x).view(shape)
