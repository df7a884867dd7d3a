"""A local instruction model that fills in an answer as a form, one labelled line a field.

Small models write better from a started sentence than inside JSON. The labels are fed to the
model and choices are constrained, so every answer fits its schema.
"""

from collections import defaultdict
from collections.abc import Generator
from functools import cached_property
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from kskt.chat import Renderer
from kskt.precision import for_inference
from pipelines.teacher import batching
from pipelines.teacher.budget import Budget
from pipelines.teacher.prompt import Blank
from pipelines.teacher.request import Answer, Failure, Request, Work
from rewards.sentences import sentences

MIN_TOKENS = 2
SHARED_START = 12  # Characters: about a name.
MIN_P = 0.1  # Sampling drops tokens less than a tenth as likely as the best.


class InProcess:
    def __init__(self, name: str) -> None:
        self.name = name
        model = AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False)
        for_inference(model)
        self._filler = FormFiller(model, AutoTokenizer.from_pretrained(name))

    def answer(self, work: Work, budget: Budget) -> None:
        def writer(request: Request) -> batching.Writer:
            fields = yield from self._filler.fill(request)
            try:
                outcome: Answer | Failure = work.schema.model_validate(fields)
            except ValidationError:
                outcome = Failure("the teacher wrote nothing")
            work.deliver(request, outcome)

        requests = map(work.request, _in_order(work))
        written = self._filler.written
        computed = batching.run(self._filler.model, map(writer, requests), work.options.concurrency)
        written = self._filler.written - written
        budget.record(computed - written, written, work.options)


def _in_order(work: Work) -> list[str]:
    """Requests that start alike are live together, and otherwise those of like length."""
    groups = defaultdict(list)
    for key in work.keys:
        system, *_, last = (message["content"] for message in work.request(key).messages)
        groups[system, last[:SHARED_START]].append((last, key))
    longest = {start: max(len(text) for text, _ in group) for start, group in groups.items()}
    starts = sorted(groups, key=lambda start: (start[0], longest[start], start[1]))
    return [key for start in starts for _, key in sorted(groups[start])]


class FormFiller:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model
        self.written = 0
        self._renderer = Renderer(tokenizer)
        self._tokenizer = tokenizer

    @cached_property
    def _ends_line(self) -> Tensor:
        """For each token, whether it holds a line break or ends the turn."""
        pieces = self._tokenizer.batch_decode([[i] for i in range(len(self._tokenizer))])
        ends = torch.ones(self.model.config.vocab_size, dtype=torch.bool)
        ends[: len(pieces)] = torch.tensor(["\n" in piece for piece in pieces])
        ends[list(self._tokenizer.added_tokens_decoder)] = True
        return ends

    def fill(self, request: Request) -> Generator[list[int], Tensor, dict[str, Any]]:
        random = torch.Generator().manual_seed(int(request.key[:15], 16))
        pending = self._renderer.prompt(request.messages)
        fields: dict[str, Any] = {}
        for name, kind in request.schema["properties"].items():
            blank = Blank(**request.blanks[name])
            line = f"{blank.label}: {blank.opening}".rstrip()
            logits = yield pending + self._renderer.text("\n" * bool(fields) + line)
            if "enum" in kind:
                fields[name], pending = yield from self._choose(logits, kind["enum"])
            else:
                text, pending = yield from self._write(logits, blank, request.temperature, random)
                fields[name] = sentences(text) if kind["type"] == "array" else text
        return fields

    def _choose(
        self, logits: Tensor, choices: list[str]
    ) -> Generator[list[int], Tensor, tuple[str, list[int]]]:
        """The likeliest choice, and its tokens that the model has not been fed yet."""
        open_choices = {choice: self._renderer.text(f" {choice}") for choice in choices}
        while True:
            best = max((tokens[0] for tokens in open_choices.values()), key=lambda t: logits[t])
            open_choices = {
                c: tokens[1:] for c, tokens in open_choices.items() if tokens[0] == best
            }
            choice = min(open_choices, key=lambda c: len(open_choices[c]))
            if len(open_choices) == 1 or not open_choices[choice]:
                return choice, [best, *open_choices[choice]]
            logits = yield [best]

    def _write(
        self, logits: Tensor, blank: Blank, temperature: float | None, random: torch.Generator
    ) -> Generator[list[int], Tensor, tuple[str, list[int]]]:
        """The line's text, and its tokens that the model has not been fed yet."""
        written: list[int] = []
        text = blank.opening
        while len(written) < blank.max_tokens:
            if len(written) < MIN_TOKENS:
                logits = logits.masked_fill(self._ends_line, -torch.inf)
            token = _sample(logits, temperature, random)
            longer = blank.opening + self._tokenizer.decode([*written, token])
            if self._ends_line[token]:
                # Some vocabularies join the full stop and the line break in one token.
                rest = self._tokenizer.decode([token], skip_special_tokens=True).split("\n")[0]
                return (text + rest).strip(), self._renderer.text(rest)
            if longer[len(text) :] in (f" {word}" for word in blank.until):
                return f"{text.rstrip(' ,')}.", self._renderer.text(".")
            if text.endswith((*".!?。！？", '"')) and len(sentences(longer)) > blank.sentences:
                return text.strip(), []
            written.append(token)
            text = longer
            self.written += 1
            logits = yield [token]
        *whole, _unfinished = sentences(text) or [""]
        return " ".join(whole) if whole and not text.endswith(
            tuple(".!?。！？")
        ) else text.strip(), []


def _sample(logits: Tensor, temperature: float | None, random: torch.Generator) -> int:
    if not temperature:
        return int(logits.argmax())
    (likely,) = torch.where(logits >= logits.max() + torch.tensor(MIN_P).log())
    chances = torch.softmax(logits[likely] / temperature, 0)
    return int(likely[torch.multinomial(chances, 1, generator=random)])
