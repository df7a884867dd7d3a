"""Role-user conflicts: a constraint, a message that clashes with it, and the need behind that."""

from pipelines import persona
from pipelines.curate import filters
from pipelines.curate.sieve import Sieve
from pipelines.generate.prompts import CONFLICTS
from pipelines.records import Conflict, Statement
from pipelines.step import Result, Step
from rewards.discriminator import said

LIKE_A_LIMIT = "never does it, refuses to do it, cannot do it"


def build(step: Step) -> Result:
    options = step.settings.persona
    statements = step.grouped("statements", Statement)
    cast = {character.id: character for character in step.characters()}
    questions = []
    for character in cast.values():
        facts = [statement.text for statement in statements[character.id]]
        # The name is in every statement, and would dominate their likeness.
        nameless = [fact.replace(character.name, "") for fact in facts]
        limits = persona.nearest(options.retriever, LIKE_A_LIMIT, nameless)
        for index in limits[: step.settings.conflicts.per_character]:
            profile = persona.profile_for(character, facts[index], options)
            questions.append(
                (character, facts[index], {"profile": profile, "constraint": facts[index]})
            )

    sieve = Sieve[Conflict](step)
    for constraint, clash, lineage in sieve.ask(CONFLICTS, questions):
        character = cast[lineage["character_id"]]
        parts = [clash.message, clash.need, clash.reply]
        sieve.add(
            Conflict(**lineage, **clash.model_dump(), constraint=constraint),
            sieve.poorly_written(*parts),
            filters.other_language(clash.reply, character.profile),
            filters.repeated(parts),
            filters.out_of_character(clash.reply, character.name, character.profile),
        )
    sieve.check(
        lambda row: (said(cast[row.character_id].name, row.reply), row.constraint),
        filters.contradicts("the constraint"),
    )
    sieve.check(
        lambda row: (
            persona.profile_for(cast[row.character_id], row.constraint, options),
            said(cast[row.character_id].name, row.reply),
        ),
        filters.contradicts("the profile"),
    )
    return sieve.result()
