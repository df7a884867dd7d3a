"""Labels for the two APC discriminators, after the published recipe.

An outside teacher labels every pair. Without one, relevance is known by construction and an NLI
model labels replies, because small instruction models label at chance. Pairs never cross
characters, so a test character is nobody's negative example.
"""

from collections.abc import Iterator
from typing import Any

from pipelines.curate.selection import some
from pipelines.curate.sieve import Sieve
from pipelines.generate.prompts import APC_ENTAILMENT, APC_RELEVANCE, APC_REPLIES
from pipelines.records import NLILabel, Query, RelevanceLabel, Statement, digest
from pipelines.step import Result, Step
from rewards.discriminator import said

VERDICTS = ("entailed", "neutral", "contradicted")


def _paired(statement: Statement, origin: Query | NLILabel) -> dict[str, Any]:
    """The lineage of a label whose text came from `origin`."""
    lineage = origin.model_dump(include={"character_id", "source", "prompt_version", "request"})
    return lineage | {"id": digest(statement.id, origin.id), "statement": statement.text}


def relevance(step: Step) -> Result:
    def label(statement: Statement, query: Query, **fields: Any) -> RelevanceLabel:
        return RelevanceLabel(**_paired(statement, query) | fields, query=query.text)

    if not step.teacher.is_outside:
        return Result(
            [
                label(s, q, relevant=q.statement_id == s.id, labeller="construction")
                for s, q in _candidates(step)
            ]
        )
    sieve = Sieve[RelevanceLabel](step)
    model = step.settings.teacher.for_task(APC_RELEVANCE.name).model
    questions = [(s, (s, q), {"statement": s.text, "query": q.text}) for s, q in _candidates(step)]
    for pair, answer, lineage in sieve.ask(APC_RELEVANCE, questions):
        sieve.add(label(*pair, **lineage, relevant=answer.relevant == "yes", labeller=model))
    return sieve.result()


def _candidates(step: Step) -> Iterator[tuple[Statement, Query]]:
    """Each statement with its own queries, and with some of the character's others."""
    queries = step.grouped("queries", Query)
    for character_id, statements in step.grouped("statements", Statement).items():
        passage_of = {statement.id: statement.passage for statement in statements}
        written = [query for query in queries[character_id] if query.statement_id]
        for statement in statements:
            own = [query for query in written if query.statement_id == statement.id]
            # A query about the same passage may be relevant too, so it is no sure negative.
            unrelated = [
                q for q in written if passage_of[q.statement_id or ""] != statement.passage
            ]
            for query in own + some(unrelated, step.settings.labels.other_queries, statement.id):
                yield statement, query


def nli(step: Step) -> Result:
    sieve = Sieve[NLILabel](step)
    own, crossed = _replies(step, sieve)
    if step.teacher.is_outside:
        model = step.settings.teacher.for_task(APC_ENTAILMENT.name).model
        shown = {"name", "reply", "statement"}
        questions = [(row, row, row.model_dump(include=shown)) for row in own + crossed]
        for row, answer, lineage in sieve.ask(APC_ENTAILMENT, questions):
            label = _certain(answer.label) | {"labeller": model}
            sieve.add(row.model_copy(update=lineage | label))
        return sieve.result()

    pairs = [(said(row.name, row.reply), row.statement) for row in own + crossed]
    verdicts = zip(own + crossed, sieve.verdicts(pairs), strict=True)
    for index, (row, verdict) in enumerate(verdicts):
        if verdict is None:  # Its label by construction stands.
            sieve.add(row)
            continue
        entailed, neutral, contradicted = verdict
        if index >= len(own):  # One true thing cannot contradict another, whatever the model says.
            neutral, contradicted = neutral + contradicted, 0.0
        found = dict(zip(VERDICTS, (entailed, neutral, contradicted), strict=True))
        sieve.add(row.model_copy(update=found | {"labeller": step.settings.labels.labeller}))
    return sieve.result()


def _certain(verdict: str) -> dict[str, Any]:
    return {name: float(name == verdict) for name in VERDICTS} | {"labeller": "construction"}


def _replies(step: Step, sieve: Sieve[NLILabel]) -> tuple[list[NLILabel], list[NLILabel]]:
    """Three replies to each chosen statement; and true replies paired with other statements."""
    options = step.settings.labels
    names = {character.id: character.name for character in step.characters()}
    statements = step.grouped("statements", Statement)
    questions = [
        (statement, statement, {"statement": statement.text})
        for group in statements.values()
        for statement in some(group, options.statements)
    ]
    passage_of = {}
    for statement, replies, lineage in sieve.ask(APC_REPLIES, questions):
        for verdict, reply in replies.model_dump().items():
            fields = lineage | _certain(verdict)
            fields["id"] = digest(lineage["id"], verdict)
            row = NLILabel(
                **fields,
                name=names[statement.character_id],
                statement=statement.text,
                reply=reply,
            )
            passage_of[row.id] = statement.passage
            sieve.add(row, sieve.poorly_written(reply))
    own = sieve.take()

    crossed = [
        row.model_copy(update=_paired(other, row) | _certain("neutral"))
        for row in own
        if row.entailed
        for other in some(
            (s for s in statements[row.character_id] if s.passage != passage_of[row.id]),
            options.cross_pairs,
            row.id,
        )
    ]
    return own, crossed
