"""The auxiliary losses, each averaged over layers and given for each document.

The published balance loss is a statistic of the batch. Here every loss belongs to one document, so
that a gradient does not depend on how documents are packed, accumulated or spread over workers.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .layer import Signals
from .segments import ROLE, USER, Layout

WEIGHTS = {"consistency": 0.1, "understanding": 0.2, "balance": 0.01, "budget": 0.05, "share": 0.1}
HISTOGRAM_BINS = 1024
HIGHEST_CONFLICT = 1.16  # 0.6 + 0.4 ln 4, rounded up
MOMENTUM = 0.9


@dataclass
class Auxiliary:
    losses: dict[str, Tensor]  # each [documents]
    conflict_histogram: Tensor  # [layers, HISTOGRAM_BINS] for `update_budget_bins`


def conflict_score(signals: Signals) -> Tensor:
    """0.6 |2a - 1| + 0.4 routing entropy, for each token."""
    score = torch.zeros(signals.attention_input.shape[:2], device=signals.attention_input.device)
    if signals.balance is not None:
        score += 0.6 * (2 * signals.balance.detach().float() - 1).abs()
    if signals.routing is not None:
        score += 0.4 * torch.special.entr(signals.routing.detach().float().softmax(-1)).sum(-1)
    return score


def moved_edges(edges: Tensor, histogram: Tensor) -> Tensor:
    """The running quantiles after one more step's conflict scores."""
    shares = torch.arange(1, len(edges) + 1, device=edges.device) / (len(edges) + 1)
    bins = torch.searchsorted(histogram.cumsum(0) / histogram.sum(), shares)
    seen = ((bins + 1) * HIGHEST_CONFLICT / HISTOGRAM_BINS).to(edges.dtype)
    return torch.lerp(seen, edges, MOMENTUM) if edges.any() else seen


def auxiliary_losses(
    layers: Sequence[Signals], edges: Sequence[Tensor], layout: Layout, slow_share: float
) -> Auxiliary:
    real = layout.real
    first = layout.starts == torch.arange(real.shape[1], device=real.device)
    document = (first.flatten().cumsum(0) - 1).view_as(real)
    count = int(document[-1, -1]) + 1

    def mean(values: Tensor, where: Tensor = real) -> Tensor:
        """[B, T, N] to [documents, N]. It is zero for a document with no such token."""
        sums = values.new_zeros(count, values.shape[-1], dtype=torch.float)
        sums = sums.index_add(0, document[where], values[where].float())
        return sums / document[where].bincount(minlength=count).clamp_min(1)[:, None]

    def distance(stream: Tensor, inputs: Tensor, speaker: int) -> Tensor:
        target = mean(inputs.detach(), layout.members[:, :, speaker, 0] > 0)
        return (1 - F.cosine_similarity(mean(stream), target)) * target.any(-1)

    found: dict[str, list[Tensor]] = defaultdict(list)
    histograms = []
    for signals, layer_edges in zip(layers, edges, strict=True):
        conflict = conflict_score(signals)
        histograms.append(conflict[real].histc(HISTOGRAM_BINS, 0, HIGHEST_CONFLICT))
        if signals.self_stream is not None and signals.other_stream is not None:
            inputs = signals.attention_input
            found["consistency"].append(distance(signals.self_stream, inputs, ROLE))
            found["understanding"].append(distance(signals.other_stream, inputs, USER))
        if signals.routing is not None:
            shares = mean(signals.routing.float().softmax(-1))
            found["balance"].append((shares - 1 / shares.shape[1]).square().sum(-1))
        if signals.decisions is not None and signals.slow is not None:
            decisions = signals.decisions.float()
            bins = torch.bucketize(conflict, layer_edges.float())
            error = F.cross_entropy(decisions[..., 1:].transpose(1, 2), bins, reduction="none")
            found["budget"].append(mean(error[..., None])[:, 0] * layer_edges.any())
            # The value is the share that is open; the gradient reaches closed tokens too.
            chance = decisions[..., :1].sigmoid()
            share = mean(signals.slow[..., None] + (chance - chance.detach()))[:, 0]
            found["share"].append((share - slow_share).square() / slow_share)
    losses = {name: torch.stack(values).mean(0) for name, values in found.items()}
    return Auxiliary(losses, torch.stack(histograms))
