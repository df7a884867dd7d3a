"""Sorts a table's rows into those kept and those quarantined with a reason."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from pipelines.curate import filters
from pipelines.records import Character, Derived, Rejection, digest
from pipelines.step import D, Result, Step
from pipelines.teacher.prompt import A, Failure, Prompt, Variables
from rewards.discriminator import Pair

Subject = TypeVar("Subject")
Question = tuple[Character | Derived, Subject, Variables]


class Sieve(Generic[D]):
    def __init__(self, step: Step) -> None:
        self.kept: list[D] = []
        self.rejected: list[Rejection] = []
        self._step = step
        self._filtering = step.settings.curation.content_filters

    def ask(
        self, prompt: Prompt[A], questions: Sequence[Question[Subject]]
    ) -> Iterator[tuple[Subject, A, dict[str, Any]]]:
        """Each question is (the row it stems from, anything the caller wants back, variables).

        Yields what was wanted back, the answer, and the lineage fields of the new row.
        A question that got no answer is quarantined.
        """
        outcomes = self._step.teacher.ask(prompt, [variables for *_, variables in questions])
        for (parent, subject, _), outcome in zip(questions, outcomes, strict=True):
            if isinstance(outcome.answer, Failure):
                self.rejected.append(Rejection(source=parent.source, reason=outcome.answer.reason))
                continue
            lineage = {
                "id": digest(parent.id, outcome.request),
                "character_id": parent.id if isinstance(parent, Character) else parent.character_id,
                "source": parent.source,
                "prompt_version": prompt.version,
                "request": outcome.request,
            }
            yield subject, outcome.answer, lineage

    def add(self, row: D, *faults: str | None) -> None:
        """Keep the row, unless content filters are on and one of them found a fault."""
        if self._filtering and (reason := filters.first(*faults)):
            self.reject(row, reason)
        else:
            self.kept.append(row)

    def reject(self, row: D, reason: str) -> None:
        self.rejected.append(
            Rejection(source=row.source, reason=reason, content=row.model_dump_json())
        )

    def drop_duplicates(self, text: Callable[[D], str]) -> None:
        """Within a character, keep the first of the rows with the same text."""
        rows, self.kept, seen = self.kept, [], set()
        for row in rows:
            key = (row.character_id, text(row).casefold())
            self.add(row, "a duplicate" if key in seen else None)
            seen.add(key)

    def check(self, pair: Callable[[D], Pair], fault: Callable[[float, float], str | None]) -> None:
        """Filter by NLI: `fault` gets the chances that a row's pair entails and contradicts."""
        if self._filtering:
            rows, self.kept = self.kept, []
            verdicts = filters.nli(self._step, [pair(row) for row in rows])
            for row, (entailed, _, contradicted) in zip(rows, verdicts, strict=True):
                self.add(row, fault(entailed, contradicted))

    def result(self) -> Result:
        return Result(self.kept, self.rejected)
