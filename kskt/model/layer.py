"""A KSKT layer: a pretrained decoder layer with the four parts around it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import initialization as init
from transformers.modeling_layers import GradientCheckpointingLayer

from .bipolar_reasoning import BUDGETS, BipolarReasoning, step_counts
from .configuration import KSKTConfig
from .context import Context
from .dual_stream_attention import DualStreamAxialAttention, StreamInputs
from .position_encoding import MutualUnderstandingPositionEncoding
from .segments import ROLE, Layout
from .self_awareness_moe import SelfAwarenessMoE
from .tree import Tree

PARTS = (".context", ".mupe", ".dsaa", ".brm", ".samoe")


@dataclass
class Shared:
    """Computed once in a forward pass, for every KSKT layer."""

    layout: Layout
    mask: Tensor | None
    rotary: tuple[Tensor, Tensor]
    streams: StreamInputs
    position: Tensor


@dataclass
class Signals:
    """What one layer did with each token. A part that is switched off leaves its fields None."""

    attention_input: Tensor  # [B, T, D]
    self_stream: Tensor | None = None  # [B, T, D]
    other_stream: Tensor | None = None  # [B, T, D]
    balance: Tensor | None = None  # [B, T] the self stream's share
    decisions: Tensor | None = None  # [B, T, 6] logits of the pre-gate, then of the budgets
    slow: Tensor | None = None  # [B, T] whether the slow path ran
    routing: Tensor | None = None  # [B, T, 4] logits
    experts: Tensor | None = None  # [B, T, 2] indices into `EXPERTS`

    def spread(self, tree: Tree) -> "Signals":
        return Signals(**{k: tree.spread(v) for k, v in vars(self).items() if v is not None})

    @property
    def steps(self) -> Tensor | None:
        """[B, T] slow steps taken: 0, or 2 to 10."""
        if self.decisions is None or self.slow is None:
            return None
        return step_counts(self.decisions, self.slow)


class KSKTLayer(GradientCheckpointingLayer):
    """Pretrained modules keep their names, so a backbone's weights load as they are."""

    def __init__(self, pretrained: Any, config: KSKTConfig, index: int, slot: int) -> None:
        super().__init__()
        text = config.text_config
        d, w = text.hidden_size, config.context_size
        self.input_layernorm = pretrained.input_layernorm
        self.self_attn = pretrained.self_attn
        self.post_attention_layernorm = pretrained.post_attention_layernorm
        self.mlp = pretrained.mlp
        self.context: Context | None = None
        self.mupe: MutualUnderstandingPositionEncoding | None = None
        self.dsaa: DualStreamAxialAttention | None = None
        self.brm: BipolarReasoning | None = None
        self.samoe: SelfAwarenessMoE | None = None
        if config.use_mupe or config.use_brm or config.use_samoe:
            self.context = Context(d, w, slot)
        if config.use_mupe:
            self.mupe = MutualUnderstandingPositionEncoding(d, w, config.position_size)
        if config.use_dsaa:
            self.dsaa = DualStreamAxialAttention(type(self.self_attn)(text, index), d)
        if config.use_brm:
            self.brm = BipolarReasoning(d, w, config.gate_dropout, config.slow_share)
        if config.use_samoe:
            self.samoe = SelfAwarenessMoE(d, w, config.expert_size, text.rms_norm_eps)
        # Running quantiles of the conflict score. Zeros mean that none has been seen.
        self.budget_edges = nn.Buffer(torch.zeros(BUDGETS - 1))

    def reset_parameters(self) -> None:
        init.zeros_(self.budget_edges)

    def forward(self, hidden: Tensor, shared: Shared, cache: Any = None) -> tuple[Tensor, Signals]:
        x = self.input_layernorm(hidden)
        signals = Signals(x)
        if self.context is not None:
            means, memory = self.context(x, shared.layout, cache)
        if self.mupe is not None:
            x = self.mupe(x, shared.position, means)

        if self.dsaa is not None:
            own, other, balance = self.dsaa(x, self.self_attn, shared.streams, shared.mask, cache)
            hidden = hidden + torch.lerp(other, own, balance)
            signals.self_stream, signals.other_stream = own, other
            signals.balance = balance[..., 0]
        else:
            attended, _ = self.self_attn(
                x, position_embeddings=shared.rotary, attention_mask=shared.mask, cache=cache
            )
            hidden = hidden + attended

        x = self.post_attention_layernorm(hidden)
        output = self.mlp(x)
        if self.brm is not None:
            output, signals.decisions, signals.slow = self.brm(x, output, memory, shared.layout)
        hidden = hidden + output

        if self.samoe is not None:
            hidden, signals.routing, signals.experts = self.samoe(hidden, means[:, :, ROLE])
        return hidden, signals
