"""The whole reward: `python -m benchmarks.manner rivals|people|speed [SAMPLES]`.

`rivals` sets good replies against six kinds of bad one, `people` compares each part with people's
scores, and `speed` times a group of 8 beside APC alone. Choices were made on `data/rivals.jsonl`
and on half of the people's characters, so only the others are measured here.
"""

import argparse
import json
import time
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.agreement import DATA, correlation, share
from pipelines.cli.options import resolve
from pipelines.core.noise import silence_libraries
from pipelines.evaluate import scoring
from pipelines.train.rating import reward_from, scorer_from
from rewards import continuity
from rewards.apc import Case, as_statements
from rewards.group import Group, Said
from rewards.reward import students

KINDS = ("terse", "rude", "assistant", "off_topic", "padded", "contradicting")
SUBSETS = {
    "attribute_consistency_bot": "faithfulness",
    "memory_consistency": "continuity",
    "engagement": "responsiveness",
    "empathetic_responsiveness": "responsiveness",
    "human_likeness": "voice",
}


def lines(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def group(row, replies):
    history = [Said(turn["speaker"], turn["text"]) for turn in row["history"]]
    statements = as_statements(row["name"], row["profile"])
    return Group(row["name"], statements, row["query"], replies, history)


def as_case(each):
    return Case(*each[:4], [turn.text for turn in each.history])


def rivals(settings, models, _):
    rows = lines(DATA / "rivals-test.jsonl")
    groups = [group(row, [row[kind] for kind in ("good", *KINDS)]) for row in rows]
    rated = reward_from(settings, models).rate_all(groups)
    for name, values in {
        "The reward": [[each.reward for each in ratings] for ratings in rated],
        "Faithfulness alone": [[each.score.faithfulness for each in ratings] for ratings in rated],
        "Length alone": [list(map(len, each.replies)) for each in groups],
    }.items():
        wins = np.array(values)[:, :1] > np.array(values)[:, 1:]
        share(name, wins.flatten())
        for kind, column in zip(KINDS, wins.T, strict=True):
            share(f"  against {kind}", column)


def people(settings, models, samples):
    scorer, judge = (
        scorer_from(settings, models),
        students(*map(models.get, ("responsiveness", "voice"))),
    )
    parts = {
        "faithfulness": lambda g: [s.faithfulness for (s,) in scorer.score_all([*map(as_case, g)])],
        "continuity": lambda g: [found.value for (found,) in continuity.of(scorer, g)],
        "responsiveness": lambda g: [manner.responsiveness for (manner,) in judge(g)],
        "voice": lambda g: [manner.voice for (manner,) in judge(g)],
    }
    every = lines(samples / "characterbench-human/conversations.jsonl")
    unread = [row for row in every if sha256(row["zh"]["name"].encode()).digest()[0] % 2]
    for subset, part in SUBSETS.items():
        rows = [row for row in unread if row["subset"] == subset]
        ours = parts[part]([group(row["en"], [row["en"]["reply"]]) for row in rows])
        human = [row["annotation_score"] for row in rows]
        correlation(f"{part} with {subset}", np.array(ours), np.array(human))


def speed(settings, models, _):
    """Each situation gets the 12 statements that fill the fast mode, and 8 replies."""
    reward, scorer = reward_from(settings, models), scorer_from(settings, models)
    rows, seconds = lines(DATA / "rivals.jsonl"), []
    for row, after in pairwise(rows[:5]):
        each = group(row, [*(row[kind] for kind in ("good", *KINDS)), after["good"]])
        more = [s for other in rows[10:14] for s in as_statements(other["name"], other["profile"])]
        each = each._replace(statements=[*each.statements, *more])
        times = [time.process_time()]
        for work, given in ((scorer.score_all, as_case(each)), (reward.rate_all, each)):
            work([given])
            times.append(time.process_time())
        seconds.append(np.diff(times))
    alone, whole = np.mean(seconds[1:], 0)
    print(f"APC alone {alone:.1f} s of CPU, the reward {whole:.1f} s: {whole / alone:.2f}x")


if __name__ == "__main__":
    silence_libraries()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["rivals", "people", "speed"])
    parser.add_argument("samples", type=Path, nargs="?")
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--workspace", type=Path)
    call = parser.parse_args()
    _, chosen = resolve(None, call.workspace, None)
    found, which = scoring.models(chosen, untrained=call.stock)
    print(f"With {which}.")
    globals()[call.measure](chosen, found, call.samples)
