"""Preference pairs: the SFT model's own replies ranked by the reward, and dilemma answers."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter

import torch

from kskt.loading import load
from kskt.sampling import sample
from pipelines import persona
from pipelines.curate.sieve import Sieve
from pipelines.memory import rare_collections, reusing_memory
from pipelines.policy import Occasion, occasions, reward_from
from pipelines.records import Character, Derived, DilemmaAnswer, PreferencePair, digest
from pipelines.step import Result, Step


def build(step: Step) -> Result:
    characters = step.characters("train")
    sieve = Sieve[PreferencePair](step)
    _rank_samples(step, occasions(step, characters, step.settings.pairs.queries), sieve)
    sieve.kept += _dilemma_pairs(step, characters)
    return Result(sieve.kept, sieve.rejected, dict(Counter(pair.kind for pair in sieve.kept)))


@rare_collections()
@reusing_memory()
def _rank_samples(step: Step, asked: list[Occasion], sieve: Sieve[PreferencePair]) -> None:
    options, sampling = step.settings.pairs, step.settings.sampling
    model, renderer = load(step.path("kskt_sft"))
    torch.manual_seed(step.settings.training.seed)
    with step.track("sampling", len(asked)) as advance:
        groups = sample(
            model,
            renderer,
            [renderer.prompt(persona.plain(occasion.prompt)) for occasion in asked],
            count=options.samples,
            advance=advance,
            **sampling.model_dump(exclude={"think"}),
        )
    reward = reward_from(step.settings, step.path("relevance_model"), step.path("nli_model"))
    answered = [
        (occasion.name, occasion.statements, occasion.query.text, list(map(renderer.read, group)))
        for occasion, group in zip(asked, groups, strict=True)
    ]
    with step.track("ranking", len(asked)) as advance:
        rewards = reward.of_groups(answered, advance)
        for occasion, group, (*_, replies), scores in zip(
            asked, groups, answered, rewards, strict=True
        ):
            ranked = sorted(zip(scores, replies, group, strict=True), key=itemgetter(0))
            finished = [entry for entry in ranked if entry[2][-1] == renderer.terminator]
            (low, worst, _), (high, best, _) = ranked[0], (finished or ranked)[-1]
            pair = PreferencePair(
                **occasion.query.model_dump(include={"character_id", "source"}),
                id=digest(occasion.query.id, "apc"),
                kind="apc",
                prompt=occasion.prompt,
                chosen=best.reply,
                rejected=worst.reply,
                margin=high - low,
            )
            too_close = high - low <= options.margin
            sieve.add(pair, f"the scores differ by {options.margin} or less" if too_close else None)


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
