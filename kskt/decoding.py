"""A batch of sequences being written, which others can join and leave between tokens."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kskt.model.segments import PADDING


class OpenBatch:
    """Rows are padded on the left. `logits` [rows, vocabulary] follow each row's last token."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None
        self._mask = self.logits = torch.empty(0, 0)

    def join(self, prompt: list[int]) -> None:
        """Add a last row."""
        ids = torch.tensor([prompt], device=self._model.device)
        output = self._model(input_ids=ids, use_cache=True, logits_to_keep=1)
        mask, logits = torch.ones_like(ids), output.logits[:, -1].float()
        if self._cache is None:
            self._cache, self._mask, self.logits = output.cache, mask, logits
            return
        # KSKT keeps the token ids in the layer after the decoder's.
        ids_slot = self._model.config.get_text_config().num_hidden_layers
        for slot, (ours, new) in enumerate(
            zip(self._cache.layers, output.cache.layers, strict=True)
        ):
            ours.keys = _stacked(ours.keys, new.keys, PADDING if slot == ids_slot else 0)
            ours.values = _stacked(ours.values, new.values)
        self._mask = _stacked(self._mask[..., None], mask[..., None])[..., 0]
        self.logits = torch.cat([self.logits, logits])

    def advance(self, rows: list[int], tokens: list[int]) -> None:
        """Keep only these rows, and append a token to each."""
        if not rows:
            self._cache = None
            return
        if len(rows) < len(self._mask):
            unused = int(self._mask[rows].any(0).int().argmax())
            self._mask = self._mask[rows, unused:]
            for layer in self._cache.layers:
                layer.keys, layer.values = (
                    t[rows][..., unused:, :] for t in (layer.keys, layer.values)
                )
        positions = self._mask.sum(1, keepdim=True)
        self._mask = F.pad(self._mask, (0, 1), value=1)
        output = self._model(
            input_ids=torch.tensor(tokens, device=self._model.device)[:, None],
            attention_mask=self._mask,
            position_ids=positions,
            cache=self._cache,
        )
        self.logits = output.logits[:, -1].float()


def _stacked(one: Tensor, other: Tensor, padding: int = 0) -> Tensor:
    """Two batches [B, ..., T, W] as one."""
    length = max(one.shape[-2], other.shape[-2])
    return torch.cat(
        [F.pad(t, (0, 0, length - t.shape[-2], 0), value=padding) for t in (one, other)]
    )
