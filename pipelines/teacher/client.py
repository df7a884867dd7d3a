"""The teacher as the generators see it: prompts in, validated answers out, each paid for once."""

import ctypes
import gc
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol

from pipelines import settings
from pipelines.progress import Tracker, console
from pipelines.teacher.cache import AnswerCache
from pipelines.teacher.prompt import A, Answer, Failure, Prompt, Request, Variables

Deliver = Callable[[Request, Answer | Failure], None]


class Backend(Protocol):
    def answer(self, requests: Sequence[Request], schema: type[Answer], deliver: Deliver) -> None:
        """Deliver an outcome for every request, each as soon as it is known."""


@dataclass(frozen=True)
class Outcome(Generic[A]):
    request: str
    answer: A | Failure


class Teacher:
    def __init__(self, options: settings.Teacher, cache_path: Path, track: Tracker) -> None:
        self.options = options
        self.usage: Counter[str] = Counter()
        self._cache_path = cache_path
        self._track = track
        self._backend: Backend | None = None

    @property
    def is_outside(self) -> bool:
        return self.options.base_url is not None

    def ask(self, prompt: Prompt[A], questions: Sequence[Variables]) -> list[Outcome[A]]:
        """One outcome a question. A question's `sample` number asks for another answer to it."""
        requests = [self._request(prompt, variables) for variables in questions]
        answers: dict[str, A | Failure] = {}
        with closing(AnswerCache(self._cache_path)) as cache:
            for request in requests:
                if (stored := cache.get(request)) is not None:
                    answers[request.key] = prompt.answer.model_validate_json(stored)
            missing = list({r.key: r for r in requests if r.key not in answers}.values())
            self.usage.update(cache_hits=len(answers), teacher_requests=len(missing))

            backend = self._connected() if missing else None
            with self._track(prompt.file.stem, len(missing)) as advance:

                def deliver(request: Request, answer: Answer | Failure) -> None:
                    if isinstance(answer, Failure):
                        self.usage.update(transient_failures=int(answer.transient))
                        answers[request.key] = answer
                    else:
                        cache.put(request, answer.model_dump_json())
                        answers[request.key] = prompt.answer.model_validate(answer)
                    advance(1)

                if backend:
                    backend.answer(missing, prompt.answer, deliver)
        return [Outcome(request.key, answers[request.key]) for request in requests]

    def unload(self) -> None:
        """Give the in-process model's memory back."""
        self._backend = None
        gc.collect()
        # glibc keeps freed memory for this process, but training runs in another.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def _request(self, prompt: Prompt[A], variables: Variables) -> Request:
        options = self.options
        temperature = options.temperature
        if temperature is None and not self.is_outside:
            temperature = prompt.template.temperature
        return Request(
            model=options.model,
            temperature=temperature,
            messages=prompt.messages(variables, as_json=self.is_outside),
            schema=prompt.schema,
            blanks={} if self.is_outside else prompt.blanks(variables),
            sample=variables.get("sample", 0),
        )

    def _connected(self) -> Backend:
        if self._backend is None:
            if self.is_outside:
                from pipelines.teacher.endpoint import Endpoint

                self._backend = Endpoint(self.options, self.usage)
            else:
                from pipelines.teacher.in_process import InProcess

                console.print(f"  loading the teacher, {self.options.model}")
                self._backend = InProcess(self.options, self.usage)
        return self._backend
