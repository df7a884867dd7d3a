"""Psy-CoT traces: interaction perception, psychological empathy, logical construction.

Only the paper's abstract was available. Writing a trace backward from a real reply is ours.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pipelines import persona
from pipelines.curate import filters
from pipelines.curate.selection import some
from pipelines.curate.sieve import Sieve
from pipelines.generate.prompts import PSY_COT_BACKWARD, PSY_COT_FORWARD
from pipelines.records import Character, Dialogue, Query, Trace, Turn, digest
from pipelines.step import Result, Step
from pipelines.teacher.prompt import Variables
from rewards import text
from rewards.discriminator import said

HISTORY_TURNS = 7


class Moment(NamedTuple):
    """A real reply to a user, and the turns that led to it."""

    id: str
    source: str
    history: list[Turn]
    reply: str


def moments(dialogue: Dialogue) -> list[Moment]:
    turns = dialogue.turns
    return [
        Moment(
            digest(dialogue.id, i), dialogue.source, turns[max(i - HISTORY_TURNS, 0) : i], turn.text
        )
        for i, turn in enumerate(turns)
        if i and turn.speaker == "character" and turns[i - 1].speaker == "user"
    ]


def build(step: Step) -> Result:
    cast = {character.id: character for character in step.characters("train")}
    sieve = Sieve[Trace](step)

    def profile(character: Character, history: Sequence[Turn]) -> str:
        return persona.profile_for(character, persona.last_query(history), step.settings.persona)

    def scene(character: Character, history: Sequence[Turn]) -> Variables:
        return {"name": character.name, "profile": profile(character, history), "history": history}

    queries = step.grouped("queries", Query)
    forward = [
        (query, history, scene(character, history))
        for character in cast.values()
        for query in some(
            (q for q in queries[character.id] if q.statement_id), step.settings.psy_cot.forward
        )
        for history in [[Turn(speaker="user", text=query.text)]]
    ]
    for history, answer, lineage in sieve.ask(PSY_COT_FORWARD, forward):
        row = Trace(**lineage, **answer.model_dump(), direction="forward", history=history)
        character = cast[row.character_id]
        sieve.add(
            row,
            filters.poorly_written([row.reply], PSY_COT_FORWARD.example_text),
            _poor_steps(row, PSY_COT_FORWARD.example_text),
            filters.out_of_character(row.reply, character.name, character.profile),
        )
    sieve.check(
        lambda row: (
            profile(cast[row.character_id], row.history),
            said(cast[row.character_id].name, row.reply),
        ),
        filters.contradicts("the profile"),
    )

    real: dict[str | None, list[Moment]] = defaultdict(list)
    for dialogue in step.read("dialogues", Dialogue):
        real[dialogue.character_id] += moments(dialogue)
    backward = [
        (character, moment, scene(character, moment.history) | {"reply": moment.reply})
        for character in cast.values()
        for moment in some(real[character.id], step.settings.psy_cot.backward)
    ]
    for moment, steps, lineage in sieve.ask(PSY_COT_BACKWARD, backward):
        row = Trace(
            **lineage | {"source": moment.source},
            **steps.model_dump(),
            direction="backward",
            history=moment.history,
            reply=moment.reply,
        )
        sieve.add(row, _poor_steps(row, PSY_COT_BACKWARD.example_text))
    return sieve.result()


def _poor_steps(row: Trace, examples: str) -> str | None:
    steps = [row.perception, row.empathy, row.logic]
    quotes = any(text.copied(part, row.reply) > 0.6 for part in steps)
    return filters.first(
        filters.poorly_written(steps, examples),
        filters.repeated(steps),
        "a step quotes the reply" if quotes else None,
    )
