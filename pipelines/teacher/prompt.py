"""A prompt: its template file and the schema of its answer."""

import json
import tomllib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import jinja2
from pydantic import BaseModel, ConfigDict

from pipelines.records import digest

Variables = dict[str, Any]
TEMPLATES = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)


class Answer(BaseModel):
    """Fields are text, a list of sentences or a `Literal` choice, and all are required."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


A = TypeVar("A", bound=Answer)


class Blank(BaseModel):
    """How the in-process teacher fills one field: it continues `opening` for some sentences."""

    label: str
    opening: str = ""
    sentences: int = 1
    max_tokens: int = 48


class Example(BaseModel):
    given: Variables
    answer: dict[str, Any]


class Template(BaseModel):
    model_config = ConfigDict(extra="forbid")

    instructions: str
    request: str
    temperature: float
    blanks: dict[str, Blank]
    examples: list[Example]


@dataclass(frozen=True)
class Failure:
    """Why a request has no answer. A transient one is worth asking again in the next run."""

    reason: str
    transient: bool = False


@dataclass(frozen=True)
class Request:
    """Everything that decides an answer, and nothing else, so that it can key the cache."""

    model: str
    temperature: float | None
    messages: list[dict[str, str]]
    schema: dict[str, Any]
    blanks: dict[str, dict[str, Any]]
    sample: int

    @cached_property
    def json(self) -> str:
        # Keys are not sorted: the order of a schema's fields is the order they are written in.
        return json.dumps(vars(self), ensure_ascii=False)

    @cached_property
    def key(self) -> str:
        return digest(self.json)


@cache
def _compiled(source: str) -> jinja2.Template:
    return TEMPLATES.from_string(source)


def fill(source: str, variables: Variables) -> str:
    """Values are inserted as they are, and never evaluated as templates themselves."""
    return _compiled(source).render(variables).strip()


@dataclass(frozen=True)
class Prompt(Generic[A]):
    file: Path
    answer: type[A]

    @cached_property
    def template(self) -> Template:
        return Template.model_validate(tomllib.loads(self.file.read_text(encoding="utf-8")))

    @cached_property
    def schema(self) -> dict[str, Any]:
        return self.answer.model_json_schema()

    @cached_property
    def version(self) -> str:
        return f"{self.file.stem}@{digest(self.template.model_dump(), self.schema)[:8]}"

    @cached_property
    def example_text(self) -> str:
        """What the examples answer, for the filter that rejects copies of it."""
        return " ".join(str(v) for e in self.template.examples for v in e.answer.values())

    def messages(self, variables: Variables, *, as_json: bool) -> list[dict[str, str]]:
        """The chat to send. Its examples answer in JSON, or as a form of labelled lines."""
        system = self.template.instructions.strip()
        if as_json:
            system += (
                "\nWrite in the language of the character's text. Answer with one JSON object "
                f"of this schema: {json.dumps(self.schema)}"
            )
        chat = [("system", system)]
        for example in self.template.examples:
            shown = json.dumps(example.answer) if as_json else self._form(example.answer)
            chat += [("user", fill(self.template.request, example.given)), ("assistant", shown)]
        chat.append(("user", fill(self.template.request, variables)))
        return [{"role": role, "content": content} for role, content in chat]

    def blanks(self, variables: Variables) -> dict[str, dict[str, Any]]:
        return {
            name: blank.model_dump() | {"opening": fill(blank.opening, variables)}
            for name, blank in self.template.blanks.items()
        }

    def _form(self, answer: dict[str, Any]) -> str:
        return "\n".join(
            f"{self.template.blanks[name].label}: {' '.join(v) if isinstance(v, list) else v}"
            for name, v in answer.items()
        )
