"""What the reward teaches: `python -m benchmarks.reinforcement hacks|rise`, after `kskt run`.

`hacks` prints the best of 64 replies to moments of training conversations, for you to read.
`rise` builds DPO and RAPO with the given settings, and compares each with the model before it, by
the reward of its replies in conversations with validation characters.
"""

import argparse
import json
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from pipelines.cli.options import resolve
from pipelines.core.noise import silence_libraries
from pipelines.core.records import Statement, digest
from pipelines.core.workspace import write_text
from pipelines.curate.selection import some, spread
from pipelines.evaluate import policies
from pipelines.evaluate.players import Player
from pipelines.evaluate.scripts import scripts
from pipelines.evaluate.statistics import compare
from pipelines.evaluate.talks import Talk, play
from pipelines.graph import SCORING, with_upstream
from pipelines.run.runner import Runner
from pipelines.run.standalone import step_of
from pipelines.train import preferences
from pipelines.train.rating import rate, reward_inputs
from pipelines.train.rollouts import Moment, Rehearsal, all_statements, rehearsals
from rewards.text import words

BEST_OF, SHOWN = 64, 4
SAMPLES = 3  # Of each model, for each validation moment.
MODELS = ["kskt_sft", "kskt_dpo", "kskt_rapo"]


def sampling_step(runner, samples):
    """It reads the workspace's current tables and students. Every model gets the same seeds."""
    step = step_of(runner, {stage.name: runner.workspace.current(stage.name) for stage in SCORING})
    changes = {
        "pairs": step.settings.pairs.model_copy(update={"samples": samples}),
        "training": step.settings.training.model_copy(update={"seed": 0}),
    }
    return replace(step, settings=step.settings.model_copy(update=changes))


def kept(step, name, key, make):
    """`make()`, or what it gave the last time. The files are there to be read."""
    file = step.workspace.root / "reinforcement" / f"{name}-{digest(key)}.json"
    if not file.exists():
        write_text(file, json.dumps(make(), indent=1, ensure_ascii=False))
    return json.loads(file.read_text(encoding="utf-8"))


def rated(step, model, asked):
    """For each moment, the model's sampled replies, each with its reward, parts and fines."""
    moments, settings = [moment for _, moment in asked], step.settings

    def sampled():
        said = step.spread(preferences.sampled, moments, model=str(step.workspace.path(model)))
        return [[each.reply for each in own] for own in said]

    def scored():
        groups = [r.group(m, own) for (r, m), own in zip(asked, replies, strict=True)]
        return [
            [
                {"query": group.query, "reply": reply, "reward": rating.reward}
                | {**rating.parts, **rating.fines, "words": len(words(reply))}
                for reply, rating in zip(group.replies, ratings, strict=True)
            ]
            for group, ratings in zip(groups, rate(step, groups, reward_inputs(step)), strict=True)
        ]

    key = [model.version, [m.id for m in moments], settings.pairs.samples]
    replies = kept(step, "replies", [*key, settings.sampling.model_dump()], sampled)
    reward = [settings.reward.model_dump(), [made.version for made in step.inputs.values()]]
    return kept(step, model.asset, [replies, reward], scored)


def hacks(runner, call):
    step = sampling_step(runner, BEST_OF)
    cast = spread([each for each in rehearsals(step, 1, 3) if each.moments], call.moments)
    asked = [(rehearsal, some(rehearsal.moments, 1)[0]) for rehearsal in cast]
    found = rated(step, runner.workspace.current(call.last), asked)
    for (rehearsal, _), replies in zip(asked, found, strict=True):
        print(f"\nTo {rehearsal.name}: {replies[0]['query']}")
        for each in sorted(replies, key=lambda each: -each["reward"])[:SHOWN]:
            print(f"  {each['reward']:+.2f} {each['reply']}")


def validation_moments(step, model):
    """Every turn of the conversations that `model` holds with the validation characters."""
    player = Player(model.asset, str(step.workspace.path(model)), step.settings.persona)
    cast, written = step.characters("validation"), step.grouped("statements", Statement)
    talks = [Talk(s, player) for c in cast for s in scripts(c, "validation", step.settings)]

    def played():
        with policies.staying_loaded():
            play(step, talks)
        return [
            replace(talk, replies=talk.replies[:turn]).chat(reply.asked)
            for talk in talks
            for turn, reply in enumerate(talk.replies)
        ]

    def plain():
        return [[message.model_dump() for message in chat] for chat in played()]

    key = [model.version, [(talk.script.id, talk.script.cues) for talk in talks]]
    speakers = (talk.script.character for talk in talks for _ in talk.script.cues)
    for who, chat in zip(speakers, kept(step, "scenes", key, plain), strict=True):
        facts = all_statements(who, written[who.id])
        rehearsal = Rehearsal(character_id=who.id, name=who.name, statements=facts, moments=[])
        yield rehearsal, Moment(id=digest(chat), source=who.source, prompt=chat)


def rise(runner, call):
    names = MODELS[: MODELS.index(call.last) + 1]
    for stage in with_upstream([call.last]):
        runner.materialize(stage)
    step, models = sampling_step(runner, SAMPLES), list(map(runner.workspace.current, names))
    asked = list(validation_moments(step, models[0]))
    found = {model.asset: rated(step, model, asked) for model in models}
    for before, after in pairwise(found):
        print(f"\n{after} against {before}, on {len(asked)} moments:")
        for part in list(found[after][0][0])[2:]:
            rows = (
                (rehearsal.name, *(fmean(each[part] for each in replies) for replies in both))
                for (rehearsal, _), *both in zip(asked, found[after], found[before], strict=True)
            )
            gain = compare(rows)
            print(f"  {part:15}{gain.candidate:6.2f}, {gain.summary}")


if __name__ == "__main__":
    silence_libraries()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["hacks", "rise"])
    parser.add_argument("--last", choices=MODELS, default=MODELS[-1], help="the model to measure")
    parser.add_argument("--moments", type=int, default=12, help="for `hacks`")
    parser.add_argument("--profile")
    parser.add_argument("--workspace", type=Path)
    parser.add_argument("--set", action="append", default=[])
    call = parser.parse_args()
    runner = Runner(resolve(call.profile, call.workspace, call.set)[1])
    with runner.workspace.lock(), closing(runner.ray):
        globals()[call.measure](runner, call)
