"""A cross-encoder, and the linear map from its logits to calibrated class probabilities."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from kskt.precision import best_device, compute_dtype, for_inference, pack
from rewards import deberta, stock

Pair = tuple[str, str]
RELEVANCE = ("irrelevant", "relevant")
NLI = ("entailment", "neutral", "contradiction")
CALIBRATION_FILE = "calibration.json"
MAX_TOKENS = 512
QUERY_CHARS = 200  # The end of what was said to the character, which must leave room for the reply.
# On a CPU, a larger batch gains nothing and falls out of the cache.
BATCH_TOKENS = {"cpu": 640, "cuda": 16384}


def said(name: str, reply: str, query: str = "") -> str:
    """The NLI premise. The statement is the hypothesis."""
    asked = f'Asked "{query[-QUERY_CHARS:]}", ' if query else ""
    return f'{asked}{name} says: "{reply}"'


class Discriminator:
    def __init__(
        self,
        source: str | Path,
        classes: Sequence[str],
        *,
        frozen: Literal["fp32", "low"] | None = None,
        calibrated: bool = False,
    ) -> None:
        """A `frozen` model is faster, and cannot be trained. "low" is bf16, or else int8.

        `calibrated` gives a stock model its shipped calibration. A folder always has its own.
        """
        self.classes = tuple(classes)
        self.tokenizer = AutoTokenizer.from_pretrained(source)
        self.model: Any = AutoModelForSequenceClassification.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False
        ).to(best_device())
        stored = Path(source) / CALIBRATION_FILE
        shipped = (
            json.loads(stock.CALIBRATIONS.read_text()).get(str(source)) if calibrated else None
        )
        if calibration := json.loads(stored.read_text()) if stored.exists() else shipped:
            self.weight, self.bias = (torch.tensor(calibration[k]) for k in ("weight", "bias"))
        else:
            self.weight, self.bias = self._stock_map(source), torch.zeros(len(classes))
        if frozen == "low" and compute_dtype(self.model.device) == torch.float32:
            for_inference(self.model)
        elif frozen:
            pack(self.model.bfloat16() if frozen == "low" else self.model)

    def _stock_map(self, source: str | Path) -> Tensor:
        """[classes, the model's outputs]: its outputs, put in the order of `classes`."""
        labels = [label.lower() for _, label in sorted(self.model.config.id2label.items())]
        if self.classes == RELEVANCE and len(labels) <= len(RELEVANCE):
            return torch.eye(2)[:, -len(labels) :]
        if not set(self.classes) <= set(labels):
            raise ValueError(f"{source} has the labels {labels}, not {list(self.classes)}.")
        return torch.tensor([[float(label == c) for label in labels] for c in self.classes])

    def _encoded(self, pairs: Sequence[Pair], **options: Any) -> Any:
        return self.tokenizer(
            *map(list, zip(*pairs, strict=True)),
            truncation=True,
            max_length=MAX_TOKENS,
            split_special_tokens=True,
            **options,
        )

    def forward(self, pairs: Sequence[Pair]) -> Tensor:
        """The cross-encoder's own logits for one batch."""
        batch = self._encoded(pairs, padding=True, return_tensors="pt").to(self.model.device)
        lean = deberta.fits(self.model.config)
        logits = deberta.logits(self.model, batch) if lean else self.model(**batch).logits
        return logits.float().cpu()

    def _by_length(self, pairs: Sequence[Pair]) -> Iterator[list[int]]:
        """The pairs' numbers, in batches of like length.

        The longest come first, so that later batches fit in the memory that earlier ones freed.
        """
        lengths = [len(ids) for ids in self._encoded(pairs).input_ids] if pairs else []
        order = sorted(range(len(pairs)), key=lambda i: -lengths[i])
        start = 0
        while start < len(order):
            size = BATCH_TOKENS[self.model.device.type] // lengths[order[start]]
            yield order[start : start + size]
            start += size

    @torch.no_grad()
    def logits(
        self, pairs: Sequence[Pair], advance: Callable[[int], None] = lambda _: None
    ) -> Tensor:
        """Each distinct pair is run once."""
        distinct = list(dict.fromkeys(pairs))
        advance(len(pairs) - len(distinct))
        found: dict[Pair, Tensor] = {}
        for rows in self._by_length(distinct):
            batch = [distinct[row] for row in rows]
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
        folder.mkdir(parents=True, exist_ok=True)
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        calibration = {"weight": self.weight.tolist(), "bias": self.bias.tolist()}
        (folder / CALIBRATION_FILE).write_text(json.dumps(calibration))
