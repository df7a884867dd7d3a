"""A chat in the terminal: the reply as it is written, and on request what KSKT did with it."""

from collections.abc import Callable

import torch
from rich.live import Live
from rich.text import Text

from kskt import KSKTForCausalLM
from kskt.loading import load
from kskt.sampling import generation_config
from kskt.training.truncation import fitted
from pipelines import persona
from pipelines.cli import inspection, summary
from pipelines.errors import UsageError
from pipelines.records import Character, Turn
from pipelines.settings import Settings

SHORTEST_LIMIT = 256  # Tokens for a turn, where training allowed fewer.


class Conversation:
    def __init__(
        self,
        source: str,
        character: Character,
        settings: Settings,
        temperature: float,
        *,
        think: bool,
        inspect: bool,
    ) -> None:
        try:
            self._model, self._renderer = load(source)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot load the model {source}: {str(error).splitlines()[0]}"
            ) from None
        if inspect and not isinstance(self._model, KSKTForCausalLM):
            raise UsageError(f"--inspect needs a KSKT model, and {source} is not one.")
        limit = max(settings.sampling.max_new_tokens, SHORTEST_LIMIT)
        self._config = generation_config(self._renderer, limit, temperature)
        self._character, self._settings, self._inspect = character, settings, inspect
        self._think = think or settings.sampling.think
        self._turns: list[Turn] = []
        self._console = summary.output()

    def answer(self, message: str) -> None:
        turns = [*self._turns, Turn(speaker="user", text=message)]
        room = (
            self._model.config.get_text_config().max_position_embeddings
            - self._config.max_new_tokens
        )
        chat = persona.plain(persona.chat(self._character, turns, self._settings.persona))
        if (messages := fitted(self._renderer, chat, room, think=self._think)) is None:
            self._console.print(f"That message is too long: the model reads {room} tokens.")
            return
        prompt = self._renderer.prompt(messages, think=self._think)
        with Live(console=self._console, transient=True, auto_refresh=False) as live:
            streamer = _Streamer(lambda ids: live.update(self._shown(ids), refresh=True))
            ids = torch.tensor([prompt], device=self._model.device)
            ids = self._model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                generation_config=self._config,
                streamer=streamer,
            )
        written = ids[0, len(prompt) :].tolist()
        if self._inspect:
            self._console.print(self._inspected(ids, len(prompt)))
        else:
            self._console.print(self._shown(written), soft_wrap=True)
        self._turns = [
            *turns,
            Turn(speaker="character", text=self._renderer.read(written, think=self._think).reply),
        ]

    def _shown(self, ids: list[int]) -> Text:
        thought, reply = self._renderer.read(ids, think=self._think)
        return Text.assemble(
            (f"{thought}\n" if thought else "", "dim"), (f"{self._character.name}: ", "bold"), reply
        )

    @torch.no_grad()
    def _inspected(self, ids: torch.Tensor, start: int) -> Text:
        """Each token, with what the layers did at the position that predicted it."""
        layers = self._model(ids[:, :-1], output_signals=True, logits_to_keep=1).signals
        tokens = inspection.tokens(self._renderer.tokenizer, ids[0, start:].tolist(), layers)
        return inspection.annotated(self._character.name, tokens, self._console.width)


class _Streamer:
    """Receives the prompt from `generate`, then each new token."""

    def __init__(self, show: Callable[[list[int]], None]) -> None:
        self._show = show
        self._pieces: list[torch.Tensor] = []

    def put(self, tokens: torch.Tensor) -> None:
        self._pieces.append(tokens)
        self._show([int(token) for token in self._pieces[1:]])

    def end(self) -> None:
        self._pieces.clear()
