"""A cross-encoder, and the linear map from its logits to calibrated class probabilities."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from kskt.precision import best_device, for_inference

Pair = tuple[str, str]
RELEVANCE = ("irrelevant", "relevant")
NLI = ("entailment", "neutral", "contradiction")
CALIBRATION_FILE = "calibration.json"
MAX_TOKENS = 512
BATCH_SIZE = 32


def said(name: str, reply: str) -> str:
    """The NLI premise. The statement is the hypothesis."""
    return f'{name} says: "{reply}"'


class Discriminator:
    def __init__(self, source: str | Path, classes: Sequence[str], *, fast: bool = False) -> None:
        """`fast` trades exactness and trainability for speed: int8 on a CPU, bf16 on a GPU."""
        self.classes = classes
        self.tokenizer = AutoTokenizer.from_pretrained(source)
        self.model: Any = AutoModelForSequenceClassification.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False
        ).to(best_device())
        stored = Path(source) / CALIBRATION_FILE
        if stored.exists():
            calibration = json.loads(stored.read_text())
            self.weight, self.bias = (torch.tensor(calibration[k]) for k in ("weight", "bias"))
        else:
            self.weight, self.bias = self._stock_map(source), torch.zeros(len(classes))
        if fast:
            for_inference(self.model)

    def _stock_map(self, source: str | Path) -> Tensor:
        """[classes, the model's outputs]: its outputs, put in the order of `classes`."""
        labels = [label.lower() for _, label in sorted(self.model.config.id2label.items())]
        if self.classes == RELEVANCE and len(labels) <= len(RELEVANCE):
            return torch.eye(2)[:, -len(labels) :]
        if not set(self.classes) <= set(labels):
            raise ValueError(f"{source} has the labels {labels}, not {list(self.classes)}.")
        return torch.tensor([[float(label == c) for label in labels] for c in self.classes])

    def forward(self, pairs: Sequence[Pair]) -> Tensor:
        """The cross-encoder's own logits for one batch."""
        batch = self.tokenizer(
            *map(list, zip(*pairs, strict=True)),
            padding=True,
            truncation=True,
            max_length=MAX_TOKENS,
            split_special_tokens=True,
            return_tensors="pt",
        )
        logits: Tensor = self.model(**batch.to(self.model.device)).logits.float().cpu()
        return logits

    @torch.no_grad()
    def logits(
        self, pairs: Sequence[Pair], advance: Callable[[int], None] = lambda _: None
    ) -> Tensor:
        """Each distinct pair is run once, in batches of similar length."""
        distinct = sorted(dict.fromkeys(pairs), key=lambda pair: len(pair[0]) + len(pair[1]))
        advance(len(pairs) - len(distinct))
        found: dict[Pair, Tensor] = {}
        for start in range(0, len(distinct), BATCH_SIZE):
            batch = distinct[start : start + BATCH_SIZE]
            found.update(zip(batch, self.forward(batch), strict=True))
            advance(len(batch))
        if not pairs:
            return torch.empty(0, self.weight.shape[1])
        return torch.stack([found[pair] for pair in pairs])

    def calibrated(self, logits: Tensor) -> Tensor:
        return logits @ self.weight.T + self.bias

    def probabilities(
        self, pairs: Sequence[Pair], advance: Callable[[int], None] = lambda _: None
    ) -> Tensor:
        """[pairs, classes]"""
        return self.calibrated(self.logits(pairs, advance)).softmax(-1)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        calibration = {"weight": self.weight.tolist(), "bias": self.bias.tolist()}
        (folder / CALIBRATION_FILE).write_text(json.dumps(calibration))
