"""Preference pairs: the SFT model's own replies ranked by the reward, and dilemma answers."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter

from kskt.loading import load
from kskt.sampling import sample
from pipelines import persona
from pipelines.cluster.batch import Bench
from pipelines.curate.sieve import Sieve
from pipelines.policy import Occasion, discriminators, occasions, reward_from
from pipelines.progress import track
from pipelines.records import Character, Derived, DilemmaAnswer, PreferencePair, digest
from pipelines.step import Result, Step


def build(step: Step) -> Result:
    if not step.settings.dpo.enabled:
        return Result()
    characters, options = step.characters("train"), step.settings.pairs
    asked = occasions(step, characters, options.queries)
    sieve = Sieve[PreferencePair](step)
    for pair in step.spread(
        ranked, asked, model=str(step.path("kskt_sft")), **discriminators(step)
    ):
        too_close = (pair.margin or 0) <= options.margin
        sieve.add(pair, f"the scores differ by {options.margin} or less" if too_close else None)
    sieve.kept += _dilemma_pairs(step, characters) if options.dilemmas else []
    return Result(sieve.kept, sieve.rejected, dict(Counter(pair.kind for pair in sieve.kept)))


def ranked(bench: Bench, items: list[Occasion]) -> list[PreferencePair]:
    """For each query, the best of the model's finished replies, and the worst of all."""
    settings, (model, renderer) = bench.settings, load(bench.inputs["model"])
    with track("sampling", len(items)) as advance:
        groups = sample(
            model,
            renderer,
            [renderer.prompt(persona.plain(occasion.prompt)) for occasion in items],
            count=settings.pairs.samples,
            seeds=[int(digest(settings.training.seed, each.query.id)[:12], 16) for each in items],
            advance=advance,
            **settings.sampling.model_dump(exclude={"think"}),
        )
    answered = [
        (occasion.name, occasion.statements, occasion.query.text, list(map(renderer.read, group)))
        for occasion, group in zip(items, groups, strict=True)
    ]
    with track("ranking", len(items)) as advance:
        rewards = reward_from(settings, bench.inputs).of_groups(answered, advance)
    pairs = []
    for occasion, group, (*_, replies), scores in zip(
        items, groups, answered, rewards, strict=True
    ):
        order = sorted(zip(scores, replies, group, strict=True), key=itemgetter(0))
        finished = [entry for entry in order if entry[2][-1] == renderer.terminator]
        (low, worst, _), (high, best, _) = order[0], (finished or order)[-1]
        pairs.append(
            PreferencePair(
                **occasion.query.model_dump(include={"character_id", "source"}),
                id=digest(occasion.query.id, "apc"),
                kind="apc",
                prompt=occasion.prompt,
                chosen=best.reply,
                rejected=worst.reply,
                margin=high - low,
            )
        )
    return pairs


def _dilemma_pairs(step: Step, characters: list[Character]) -> Iterator[PreferencePair]:
    answers = step.grouped("dilemma_answers", DilemmaAnswer)
    for character in characters:
        others = {a.dilemma_id: a for a in answers[character.id] if not a.preferred}
        for answer in answers[character.id]:
            if answer.preferred and answer.dilemma_id in others:
                yield PreferencePair(
                    **answer.model_dump(include=set(Derived.model_fields)),
                    kind="dilemma",
                    prompt=persona.asked(
                        persona.expanded(character, answer), answer.question, step.settings.persona
                    ),
                    chosen=answer.text,
                    rejected=others[answer.dilemma_id].text,
                )
