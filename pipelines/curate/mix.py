"""The SFT data: dialogues, traces, dilemma answers and conflicts, of training characters only."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from kskt import trace
from pipelines import persona
from pipelines.records import (
    Conflict,
    Conversation,
    Derived,
    Dialogue,
    DilemmaAnswer,
    Trace,
    Turn,
)
from pipelines.step import Result, Step


def _exchange(message: str, reply: str) -> list[Turn]:
    return [Turn(speaker="user", text=message), Turn(speaker="character", text=reply)]


def build(step: Step) -> Result:
    cast = {character.id: character for character in step.characters("train")}
    rows: list[Conversation] = []

    def add(row: Dialogue | Derived, turns: Sequence[Turn], **fields: Any) -> None:
        if row.character_id is None:
            messages = persona.as_messages(turns)
        elif row.character_id in cast:
            messages = persona.chat(cast[row.character_id], turns, step.settings.persona)
        else:
            return
        lineage = row.model_dump(include={"id", "character_id", "source"})
        rows.append(Conversation(messages=messages, **lineage, **fields))

    for dialogue in step.read("dialogues", Dialogue):
        if any(turn.speaker == "character" for turn in dialogue.turns):
            add(dialogue, dialogue.turns, kind="dialogue")
    for row in step.read("psy_cot_traces", Trace):
        turns = [*row.history, Turn(speaker="character", text=row.reply)]
        add(row, turns, kind="trace", trace=trace.write(row.perception, row.empathy, row.logic))
    for answer in step.read("dilemma_answers", DilemmaAnswer):
        if answer.preferred:
            add(answer, _exchange(answer.question, answer.text), kind="dilemma")
    for conflict in step.read("conflicts", Conflict):
        add(conflict, _exchange(conflict.message, conflict.reply), kind="conflict")
    return Result(rows, details=dict(Counter(row.kind for row in rows)))
