"""One loaded model, and the thread that writes all its requests' tokens in one batch."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from kskt.decoding import OpenBatch
from kskt.loading import load
from kskt.precision import pack

Ending = Literal["stop", "length"]
Event = int | Ending | Exception


@dataclass
class Generation:
    """`emit` is called from the engine's thread, with each token and then with the ending."""

    prompt: list[int]
    max_tokens: int
    temperature: float
    top_p: float
    random: torch.Generator
    emit: Callable[[Event], None]
    written: int = 0
    cancelled: bool = False

    def choose(self, logits: Tensor) -> int:
        if self.temperature < 1e-4:
            return int(logits.argmax())
        chances = (logits / self.temperature).softmax(-1)
        if self.top_p < 1:
            ordered, tokens = chances.sort(descending=True)
            chances[tokens[ordered.cumsum(0) - ordered > self.top_p]] = 0
        below = chances.cumsum(0, dtype=torch.float64)
        drawn = torch.rand((), generator=self.random, dtype=torch.float64) * below[-1]
        return int(torch.searchsorted(below, drawn, right=True))


class Engine:
    """The thread runs only while there is work, so an engine that is replaced just runs out."""

    def __init__(self, source: str, batch_size: int) -> None:
        self.source = source
        self.model, self.renderer = load(source)
        self.context: int = self.model.config.get_text_config().max_position_embeddings
        pack(self.model)
        self._batch_size = batch_size
        self._waiting: deque[Generation] = deque()
        self._lock, self._running = threading.Lock(), False

    def submit(self, generation: Generation) -> None:
        with self._lock:
            self._waiting.append(generation)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, daemon=True).start()

    @torch.no_grad()
    def _run(self) -> None:
        batch, live = OpenBatch(self.model), list[Generation]()
        while True:
            with self._lock:
                if not live and not self._waiting:
                    self._running = False
                    return
            try:
                while self._waiting and len(live) < self._batch_size:
                    if not (newcomer := self._waiting.popleft()).cancelled:
                        live.append(newcomer)
                        batch.join(newcomer.prompt)
                live = self._step(batch, live)
            except Exception as error:  # Out of memory, say. It ends this batch, not the server.
                for generation in live:
                    generation.emit(error)
                batch, live = OpenBatch(self.model), []

    def _step(self, batch: OpenBatch, live: list[Generation]) -> list[Generation]:
        going = {}
        for row, (generation, logits) in enumerate(zip(live, batch.logits.cpu(), strict=False)):
            if generation.cancelled:
                continue
            token = generation.choose(logits)
            generation.written += 1
            if token == self.renderer.terminator:
                generation.emit("stop")
                continue
            generation.emit(token)
            if generation.written == generation.max_tokens:
                generation.emit("length")
            else:
                going[row] = token
        batch.advance(list(going), list(going.values()))
        return [live[row] for row in going]
