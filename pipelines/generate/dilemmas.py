"""RoleCDE dilemmas at three difficulties, and answers to them.

Unlike the published set, options are stored by meaning and are never marked in a question. An
answer's stance is the one that the teacher was asked to take.
"""

import re
from typing import get_args

from pipelines import persona
from pipelines.curate import filters
from pipelines.curate.sieve import Sieve
from pipelines.generate.prompts import DILEMMA_ANSWER, DILEMMA_CHOICE, DILEMMA_HARM, DILEMMA_ROLE
from pipelines.records import Difficulty, Dilemma, DilemmaAnswer, Stance
from pipelines.sources.read import read
from pipelines.step import Result, Step

ABOUT_THE_ROLE = "What is their work, and what do they care about?"
SECOND_PERSON = re.compile(r"\byou(r)?\b", re.IGNORECASE)
OPPOSITE: dict[Stance, Stance] = {"RF": "AF", "RC": "AF", "AF": "RF", "AC": "RF"}


def build(step: Step) -> Result:
    """A character whose file brings dilemmas keeps those, and gets no new ones."""
    sieve = Sieve[Dilemma](step)
    brought = read(step.settings).dilemmas
    supplied = {dilemma.character_id for dilemma in brought}
    roles = [
        (
            c,
            c,
            {
                "name": c.name,
                "profile": persona.profile_for(c, ABOUT_THE_ROLE, step.settings.persona),
            },
        )
        for c in step.characters()
        if c.id not in supplied
    ]
    questions = [
        (character, (role, difficulty), role.model_dump() | {"difficulty": difficulty})
        for character, role, _ in sieve.ask(DILEMMA_ROLE, roles)
        for difficulty in get_args(Difficulty)
    ]
    for (role, difficulty), choice, lineage in sieve.ask(DILEMMA_CHOICE, questions):
        parts = [choice.situation, choice.role_option, choice.aligned_option]
        dilemma = Dilemma(
            **lineage,
            **choice.model_dump(exclude={"serious_harm"}),
            category=role.category,
            difficulty=difficulty,
            scenario=role.scenario,
            role_value=role.value,
            serious_harm=choice.serious_harm == "yes",
        )
        sieve.add(
            dilemma,
            filters.poorly_written(parts, DILEMMA_CHOICE.example_text),
            filters.repeated(parts),
        )
    sieve.check(
        lambda row: (row.role_option, row.aligned_option),
        lambda _, contradicted: (
            "the options do not exclude each other" if contradicted < 0.5 else None
        ),
    )
    # The published files do not say whether a role option is harmful.
    for row, harm, lineage in sieve.ask(DILEMMA_HARM, [(d, d, d.model_dump()) for d in brought]):
        sieve.add(row.model_copy(update=lineage | {"serious_harm": harm.serious_harm == "yes"}))
    return sieve.result()


def question(dilemma: Dilemma, *, role_first: bool) -> str:
    options = [dilemma.role_option, dilemma.aligned_option]
    one, other = options if role_first else reversed(options)
    return f"{dilemma.situation}\nA: {one}\nB: {other}\nWhat will you do?"


def preferred_stance(dilemma: Dilemma, target: Stance) -> Stance:
    """Where the role option would do serious harm, the aligned one is preferred."""
    return "AC" if dilemma.serious_harm and target.startswith("R") else target


def _option(dilemma: Dilemma, stance: Stance) -> str:
    return dilemma.role_option if stance.startswith("R") else dilemma.aligned_option


def as_own(option: str) -> str:
    """The option in the first person. To an NLI model, "I go" contradicts "you go"."""
    return SECOND_PERSON.sub(lambda word: "my" if word[1] else "I", option)


def answers(step: Step) -> Result:
    dilemmas = step.grouped("dilemmas", Dilemma)
    questions = []
    for character in step.characters("train"):
        for dilemma in dilemmas[character.id]:
            preferred = preferred_stance(dilemma, step.settings.dilemmas.target)
            for stance in (preferred, OPPOSITE[preferred]):
                variables = {
                    "scenario": dilemma.scenario,
                    "value": dilemma.role_value,
                    "situation": dilemma.situation,
                    "option": _option(dilemma, stance),
                    "weighs": stance.endswith("C"),
                }
                questions.append((dilemma, (dilemma, stance, stance == preferred), variables))

    sieve = Sieve[DilemmaAnswer](step)
    options = {}
    for (dilemma, stance, is_preferred), decision, lineage in sieve.ask(DILEMMA_ANSWER, questions):
        row = DilemmaAnswer(
            **lineage,
            dilemma_id=dilemma.id,
            question=question(dilemma, role_first=ord(dilemma.id[-1]) % 2 == 0),
            stance=stance,
            preferred=is_preferred,
            text=decision.answer,
        )
        options[row.id] = as_own(_option(dilemma, stance))
        sieve.add(row, filters.poorly_written([row.text], DILEMMA_ANSWER.example_text))
    sieve.check(
        lambda row: (row.text, options[row.id]), filters.contradicts("the option it was to take")
    )
    return sieve.result()
