"""DeBERTa-v3's logits from its own modules, with less work than transformers spends on them.

The stock code projects all 512 relative positions in every layer and copies them for every row.
T tokens reach only 2 T - 1 of them, and the classifier reads only the last layer's first token.

Shapes: B rows, T tokens, H heads of width D.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position


def fits(config: Any) -> bool:
    return (
        config.model_type == "deberta-v2"
        and config.relative_attention
        and getattr(config, "share_att_key", False)
        and getattr(config, "position_buckets", 0) > 0
        and not getattr(config, "conv_kernel_size", 0)
        and sorted(config.pos_att_type) == ["c2p", "p2c"]
    )


def logits(model: Any, batch: Any) -> Tensor:
    encoder = model.deberta.encoder
    hidden = model.deberta.embeddings(
        batch["input_ids"], batch.get("token_type_ids"), mask=batch["attention_mask"]
    )
    span, length = encoder.position_buckets, hidden.shape[1]
    distances = torch.arange(1 - length, length, device=hidden.device)
    buckets = make_log_bucket_position(distances, span, encoder.max_relative_positions).long()
    positions = encoder.get_rel_embedding()[(buckets + span).clamp(0, 2 * span - 1)]
    padding = torch.where(batch["attention_mask"].bool(), 0.0, -torch.inf)[:, None].to(hidden)
    for layer in encoder.layer:
        wanted = 1 if layer is encoder.layer[-1] else length
        mixed = _attention(layer.attention.self, hidden, positions, padding, wanted)
        hidden = layer.attention.output(mixed, hidden[:, :wanted])
        hidden = layer.output(layer.intermediate(hidden), hidden)
    found: Tensor = model.classifier(model.pooler(hidden))
    return found


def _attention(
    maps: Any, hidden: Tensor, positions: Tensor, padding: Tensor, wanted: int
) -> Tensor:
    """For the first `wanted` tokens."""

    def heads(values: Tensor) -> Tensor:  # [..., H D] -> [H, ..., D]
        return torch.unflatten(values, -1, (maps.num_attention_heads, -1)).movedim(-2, 0)

    q, k, v = (heads(f(hidden)) for f in (maps.query_proj, maps.key_proj, maps.value_proj))
    scale = (3 * q.shape[-1]) ** -0.5
    to_position = _by_distance(q, scale * heads(maps.key_proj(positions.flip(0))))
    from_position = _by_distance(k, scale * heads(maps.query_proj(positions))).mT
    bias = (to_position[:, :, :wanted] + from_position[:, :, :wanted]).add_(padding)
    mixed = F.scaled_dot_product_attention(q[:, :, :wanted], k, v, bias, scale=scale)
    return mixed.movedim(0, -2).flatten(-2)


def _by_distance(tokens: Tensor, table: Tensor) -> Tensor:
    """[H, B, T, T]: the product of token i with the table's row j - i + T - 1."""
    heads, rows, length, _ = tokens.shape
    products = (tokens.flatten(1, 2) @ table.mT).view(heads, rows, -1)
    # Read with rows one shorter than they are, each row starts one column further left.
    skewed = torch.unflatten(products[..., length - 1 : -1], -1, (length, 2 * length - 2))
    return skewed[..., :length]
