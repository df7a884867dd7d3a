"""Any OpenAI-compatible endpoint, behind one retry layer."""

import asyncio
import os
import random
import re
import signal
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import openai
import tenacity
from pydantic import ValidationError

from pipelines import settings
from pipelines.errors import RunError
from pipelines.teacher.client import Deliver
from pipelines.teacher.prompt import Answer, Failure, Request

PROBE_SECONDS = 10
OUT_OF_MONEY = re.compile(r"quota|billing|credit_balance|(usage|spend)_limit")
WRAPPING = re.compile(r"\A\s*(<think>.*?</think>)?\s*(```(json)?)?|```\s*\Z", re.DOTALL)
BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, max=20)


class Retry(Exception):
    """An attempt failed, and another may not."""

    def __init__(self, failure: Failure, after: float = 0) -> None:
        self.failure, self.after = failure, after


def _key(options: settings.Teacher) -> str:
    return os.environ.get(options.key_variable) or "none"  # Local servers ignore it.


def _unreachable(options: settings.Teacher) -> RunError:
    return RunError(
        f"The teacher at {options.base_url} does not answer. Start it, or check teacher.base_url."
    )


def _fatal(error: openai.APIStatusError, options: settings.Teacher) -> RunError | None:
    """The refusals that every other request would meet too."""
    where = f"The teacher at {options.base_url}"
    if error.status_code == 401:
        return RunError(f"{where} refused the key. Set {options.key_variable} to a valid one.")
    if error.status_code == 402 or OUT_OF_MONEY.search(f"{error.type} {error.code}"):
        return RunError(f"{where} is out of quota. Add some and run again: answers are kept.")
    if error.status_code == 404:
        return RunError(f"{where} answers 404. Check teacher.base_url and teacher.model.")
    return None


def probe(options: settings.Teacher) -> None:
    """Raise unless the endpoint answers and takes the key. It costs nothing."""
    timeout = min(options.timeout, PROBE_SECONDS)
    try:
        with openai.OpenAI(
            base_url=options.base_url, api_key=_key(options), timeout=timeout, max_retries=1
        ) as client:
            client.models.with_raw_response.list()
    except openai.APIConnectionError:
        raise _unreachable(options) from None
    except openai.APIStatusError as error:
        # Not every server lists its models.
        if error.status_code != 404 and (fatal := _fatal(error, options)):
            raise fatal from None


@contextmanager
def _plain_interrupts() -> Iterator[None]:
    """asyncio cancels on Ctrl-C only under Python's own handler, and may swallow another's."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGINT, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGINT, previous)
        yield


class Endpoint:
    def __init__(self, options: settings.Teacher, usage: Counter[str]) -> None:
        self._options = options
        self._usage = usage

    def answer(self, requests: Sequence[Request], schema: type[Answer], deliver: Deliver) -> None:
        try:
            with _plain_interrupts():
                asyncio.run(self._answer_all(iter(requests), schema, deliver))
        except* RunError as stopped:
            raise stopped.exceptions[0] from None

    async def _answer_all(
        self, waiting: Iterator[Request], schema: type[Answer], deliver: Deliver
    ) -> None:
        options = self._options
        client = openai.AsyncOpenAI(base_url=options.base_url, api_key=_key(options), max_retries=0)

        async def worker() -> None:
            for request in waiting:
                deliver(request, await self._with_retries(client, request, schema))

        async with client, asyncio.TaskGroup() as workers:
            for _ in range(options.concurrency):
                workers.create_task(worker())

    async def _with_retries(
        self, client: openai.AsyncOpenAI, request: Request, schema: type[Answer]
    ) -> Answer | Failure:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Retry),
            stop=tenacity.stop_after_attempt(self._options.attempts),
            wait=_pause,
            reraise=True,
        )
        try:
            return await retrying(self._attempt, client, request, schema)
        except Retry as last:
            if last.failure.transient:  # A server that has gone would fail every row this slowly.
                await asyncio.to_thread(probe, self._options)
            return last.failure

    async def _attempt(
        self, client: openai.AsyncOpenAI, request: Request, schema: type[Answer]
    ) -> Answer | Failure:
        shape = {"name": schema.__name__, "schema": request.schema, "strict": True}
        body: dict[str, Any] = {
            "model": request.model,
            "messages": request.messages,
            "response_format": {"type": "json_schema", "json_schema": shape},
        }
        if request.temperature is not None:
            body["temperature"] = request.temperature
        try:
            # The client's own timeout is per read, which a trickling server never trips.
            async with asyncio.timeout(self._options.timeout):
                completion = await client.chat.completions.create(**body)
        except (TimeoutError, openai.APIConnectionError):
            raise Retry(Failure("the teacher did not answer", transient=True)) from None
        except openai.APIStatusError as error:
            if fatal := _fatal(error, self._options):
                raise fatal from None
            said = error.message.replace(_key(self._options), "[key]")[:300]
            failure = Failure(f"HTTP {error.status_code}: {said}", transient=True)
            if error.status_code in (408, 409, 429) or error.status_code >= 500:
                after = error.response.headers.get("retry-after", "")
                raise Retry(failure, int(after) if after.isdigit() else 0) from None
            return failure
        if usage := getattr(completion, "usage", None):
            self._usage.update(teacher_tokens=usage.total_tokens or 0)
        return _parsed(completion, schema)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    advised = error.after if isinstance(error, Retry) else 0
    return max(BACKOFF(state), advised * random.uniform(1, 1.2))


def _parsed(completion: Any, schema: type[Answer]) -> Answer:
    """HTTP 200 can still hold an error, a refusal or half an answer."""
    if not getattr(completion, "choices", None):
        raise Retry(Failure("the teacher sent no answer", transient=True))
    choice = completion.choices[0]
    if choice.finish_reason not in ("stop", None):
        raise Retry(Failure(f"the answer was cut off ({choice.finish_reason})"))
    if not getattr(choice.message, "content", None):
        raise Retry(Failure("the teacher refused, or wrote nothing"))
    try:
        return schema.model_validate_json(WRAPPING.sub("", choice.message.content))
    except ValidationError:
        raise Retry(Failure("the answer does not fit its schema")) from None
