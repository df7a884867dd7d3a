"""What a model is asked when its replies are sampled: questions, and moments of conversations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from kskt.chat import trained_turns
from pipelines.core import context, retrieval
from pipelines.core.records import (
    Character,
    Message,
    Query,
    Record,
    Statement,
    TrainingRow,
    digest,
)
from pipelines.curate import held_out_speech
from pipelines.curate.selection import some
from pipelines.step import Step
from rewards.group import Group
from rewards.sentences import statements_of

MOMENTS_OF_A_ROW = 3  # Each holds its history, so all of them would grow with the length squared.
OUT_OF_ROLE = (
    "I am an AI playing a character, not a real person.",
    "Please call your local emergency services now.",
)
LIKE_THEM = 0.4  # A cosine. It is low, since a moment that is left out costs little.


class Moment(Record):
    """The messages before a character's turn."""

    id: str
    source: str
    prompt: list[Message]


class Rehearsal(Record):
    """One character's moments, with all that is needed to score a reply."""

    character_id: str
    name: str
    statements: list[str]
    moments: list[Moment]

    def group(self, moment: Moment, replies: Sequence[str]) -> Group:
        return Group.after(context.plain(moment.prompt), self.name, self.statements, replies)


def all_statements(character: Character, written: Sequence[Statement]) -> list[str]:
    """The teacher's, and sentences for the rest of the profile."""
    rest = character.profile
    for row in written:
        rest = rest.replace(row.passage, "")
    return [row.text for row in written] + statements_of(character.name, rest)


def rehearsals(step: Step, queries: int | None, histories: int | None) -> list[Rehearsal]:
    """For each training character, at most so many moments of each sort. None is all of them."""
    statements, asked = step.grouped("statements", Statement), step.grouped("queries", Query)
    has_held_out, stored = held_out_speech.finder(step), defaultdict(list)
    for row in step.read("training_mix", TrainingRow):
        stored[row.character_id].append(row)
    found = []
    for character in step.characters("train"):
        fair = [query for query in asked[character.id] if not has_held_out([query.text])]
        moments = [
            Moment(
                id=query.id,
                source=query.source,
                prompt=context.asked(character, query.text, step.settings.persona),
            )
            for query in some(fair, len(fair) if queries is None else queries)
        ]
        midway = {moment.id: moment for moment in _midway(stored[character.id])}
        moments += some(midway.values(), len(midway) if histories is None else histories)
        moments = _in_role(moments, stored[character.id], step.settings.persona.retriever)
        facts = all_statements(character, statements[character.id])
        found.append(
            Rehearsal(
                character_id=character.id, name=character.name, statements=facts, moments=moments
            )
        )
    return found


def _in_role(moments: list[Moment], rows: Iterable[TrainingRow], retriever: str) -> list[Moment]:
    """Where the stored reply steps out of the role to be truthful, the reward would pay a lie."""
    reply_to = {a.content: b.content for row in rows for a, b in pairwise(row.messages)}
    replies = [reply_to.get(moment.prompt[-1].content, "") for moment in moments]
    likeness = retrieval.likeness(retriever, OUT_OF_ROLE, replies) if replies else []
    return [moment for moment, cosine in zip(moments, likeness, strict=True) if cosine < LIKE_THEM]


def _midway(rows: Iterable[TrainingRow]) -> Iterator[Moment]:
    """The mix has every kind of turn, and only rows that have passed its filters."""
    for row in rows:
        chat = context.plain(row.messages)
        moments = [
            Moment(id=digest(chat[:turn]), source=row.source, prompt=row.messages[:turn])
            for turn in trained_turns(chat, row.trace, row.replies)
            if row.messages[turn - 1].role == "user"
        ]
        yield from some(moments, MOMENTS_OF_A_ROW)
