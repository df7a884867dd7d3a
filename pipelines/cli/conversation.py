"""A chat in the terminal: the reply as it is written, and on request what KSKT did with it."""

from collections.abc import Callable

import torch
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kskt import KSKTForCausalLM
from kskt.loading import load
from kskt.model.self_awareness_moe import EXPERTS
from kskt.sampling import generation_config
from kskt.training.truncation import fitted
from pipelines import persona
from pipelines.cli import summary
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
        self._console.print(self._shown(written), soft_wrap=True)
        if self._inspect:
            self._console.print(self._signals(ids, len(prompt)))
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
    def _signals(self, ids: torch.Tensor, start: int) -> Table:
        """For each token, what the layers did at the position that predicted it."""
        layers = self._model(ids[:, :-1], output_signals=True, logits_to_keep=1).signals

        def gathered(name: str) -> list[torch.Tensor | None]:
            values = [
                v[0, start - 1 :] for layer in layers if (v := getattr(layer, name)) is not None
            ]
            return list(torch.stack(values, 1)) if values else [None] * (ids.shape[1] - start)

        table = summary.table(
            "Token", "Self", "Slow steps by layer", "Experts most used", right=(1,)
        )
        for token, balance, steps, experts in zip(
            ids[0, start:], *map(gathered, ("balance", "steps", "experts")), strict=True
        ):
            share = 0.5 if balance is None else float(balance.mean())
            counts = None if experts is None else experts.flatten().bincount(minlength=len(EXPERTS))
            table.add_row(
                Text(
                    repr(self._renderer.tokenizer.decode(token)),
                    "magenta" if share > 0.5 else "cyan",
                ),
                "" if balance is None else f"{share:.0%}",
                "" if steps is None else " ".join(f"{n or '.':>2}" for n in steps.tolist()),
                "" if counts is None else ", ".join(EXPERTS[i] for i in counts.topk(2).indices),
            )
        return table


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
