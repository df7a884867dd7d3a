"""Linear maps and GELU for the added parts, in forms that suit a CPU's few tokens in decoding."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FEW_TOKENS = 32


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, whose result may not be contiguous."""
    *tokens, inputs = x.shape
    count = x.numel() // inputs
    if count > FEW_TOKENS or not x.is_cpu:
        return F.linear(x, weight, bias)
    # On the right, BLAS would spend more time repacking the weight than multiplying.
    columns = (x if len(tokens) == 1 else x.reshape(count, inputs)).contiguous().t()
    outputs = weight.shape[0]
    if count == 1 and outputs % 2 == 0:
        # One thread reads a matrix for a vector, so two halves take half the time.
        y = torch.bmm(weight.view(2, -1, inputs), columns.expand(2, -1, -1)).view(*tokens, outputs)
    else:
        y = weight.mm(columns).t()
        y = y if len(tokens) == 1 else y.view(*tokens, outputs)
    return y if bias is None else y.add_(bias)


def gelu(x: Tensor) -> Tensor:
    """`F.gelu`. A contiguous input goes to oneDNN, whose set-up outlasts a few tokens' work."""
    if x.is_cpu and x.is_contiguous() and x.numel() <= FEW_TOKENS * x.shape[-1]:
        return F.gelu(x.expand(2, *x.shape))[0]
    return F.gelu(x)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class GELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return gelu(x)
