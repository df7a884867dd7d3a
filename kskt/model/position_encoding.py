"""Mutual-Understanding Position Encoding: x + 0.5 (W_self f_self + W_other f_other)."""

import torch
from torch import Tensor, nn
from transformers import initialization as init

from .linear import gelu


def sinusoids(positions: Tensor, size: int) -> Tensor:
    """[B, T] to [B, T, size]: pairs of sine and cosine, at wavelengths from 1 to 10,000."""
    channel = torch.arange(size, device=positions.device)
    frequencies = 10_000.0 ** (-2 * (channel // 2) / size)
    return torch.sin(positions[..., None] * frequencies + channel % 2 * (torch.pi / 2))


class MutualUnderstandingPositionEncoding(nn.Module):
    """Each `f` is a two-layer MLP of the position and one context. The two run as one batch."""

    def __init__(self, hidden_size: int, context_size: int, size: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.empty(2, size + context_size, size))
        self.second = nn.Parameter(torch.empty(2, size, size))
        self.out = nn.Parameter(torch.empty(2 * size, hidden_size))  # W_self above W_other

    def reset_parameters(self) -> None:
        init.normal_(self.first, std=self.first.shape[1] ** -0.5)
        init.normal_(self.second, std=self.second.shape[1] ** -0.5)
        init.zeros_(self.out)

    def forward(self, x: Tensor, position: Tensor, means: Tensor) -> Tensor:
        """`position` is [B, T, 2, size], the same for both contexts."""
        inputs = torch.cat([position, means], -1).flatten(0, 1).transpose(0, 1)
        f = torch.bmm(gelu(torch.bmm(inputs, self.first)), self.second)  # [2, B T, size]
        return x.flatten(0, 1).addmm(f.transpose(0, 1).flatten(1), self.out, alpha=0.5).view_as(x)
