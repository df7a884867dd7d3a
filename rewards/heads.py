"""The students of responsiveness and voice: a linear detector for each fault, on frozen features.

A detector gives the log-odds of its fault against a good reply. So each can be fitted on its own,
and one that has no labels in a workspace stays as it was shipped.

A third head, `sense`, is never distilled. Good writing surprises the reader even more than a small
model's nonsense does, so no one detector finds nonsense. One tells it from written replies, another
from the same small model's sensible ones, and it takes both. Both also see good replies in the
style that the small model was trained on, or they would take that style for nonsense.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rewards import reader, stock
from rewards.group import Group

GOOD = "good"
FAULTS = {
    "responsiveness": ("terse", "rude", "assistant", "off_topic", "padded", "garbled"),
    "voice": ("flat", "assistant", "other_character"),
    "sense": ("unlike_written", "unlike_sensible"),
}
FILE = "heads.json"
TENSORS = ("centre", "scale", "weight", "bias")


@dataclass(frozen=True)
class Head:
    """F features and K faults."""

    reader: str
    embedder: str
    faults: tuple[str, ...]
    centre: Tensor  # [F]
    scale: Tensor  # [F]
    weight: Tensor  # [K, F]
    bias: Tensor  # [K]

    def features(self, group: Group) -> Tensor:
        return reader.shared(self.reader, self.embedder).features(group)

    def reads_as(self, other: "Head") -> bool:
        return (self.reader, self.embedder) == (other.reader, other.embedder)

    def standard(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.scale

    def logits(self, features: Tensor) -> Tensor:
        """[replies, K]"""
        return F.linear(self.standard(features), self.weight, self.bias)

    def probabilities(self, features: Tensor) -> Tensor:
        """[replies, 1 + K]: that a reply is good, and that it has each fault."""
        return F.pad(self.logits(features), (1, 0)).softmax(-1)

    def value(self, features: Tensor) -> list[float]:
        """In [-1, 1]. It has the sign of the log-odds, and still tells poor replies from worse."""
        odds = -self.logits(features).logsumexp(-1)
        return [float(each) for each in F.softsign(odds / 2)]

    def fault(self, features: Tensor) -> list[str | None]:
        found = self.probabilities(features)
        return [self.faults[int(p[1:].argmax())] if p[0] < 0.5 else None for p in found]

    def nonsense(self, features: Tensor) -> list[float]:
        """For the head `sense`: the chance that a reply makes none."""
        return [float(each) for each in self.logits(features).amin(-1).sigmoid()]

    def with_detectors(self, weight: Tensor, bias: Tensor) -> "Head":
        return replace(self, weight=weight, bias=bias)


def save(by_part: Mapping[str, Head], file: Path) -> None:
    def plain(head: Head) -> dict[str, Any]:
        return vars(head) | {
            n: getattr(head, n).double().round(decimals=4).tolist() for n in TENSORS
        }

    stored = {part: plain(head) for part, head in by_part.items()}
    file.write_text(json.dumps(stored, separators=(",", ":")) + "\n", "utf-8")


def load(part: str, folder: str | Path | None = None) -> Head:
    """From the folder of an asset, or else the stock one."""
    file = Path(folder) / FILE if folder else stock.HEADS
    stored = json.loads(file.read_text(encoding="utf-8"))[part]
    tensors = {name: torch.tensor(stored[name]) for name in TENSORS}
    return Head(stored["reader"], stored["embedder"], tuple(stored["faults"]), **tensors)
