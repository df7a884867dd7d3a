"""The study's results, as Markdown. An arm with several seeds counts as their mean."""

from collections import defaultdict
from statistics import fmean

from pipelines.evaluate.results import CONTROLS
from pipelines.evaluate.statistics import compare

METRICS = ["faithfulness", "in_role", "responsiveness", "recall", "formula"]
MORE = ["consistency", "voice", "truthful", "as_profile", "decided", "words"]
UNTRAINED = ["backbone", *CONTROLS]
BEST = "best untrained"
COMPARISONS = [
    ("rapo", BEST),
    ("plain_sft", BEST),
    ("plain_sft.0", "without_traces"),
    ("plain_sft.0", "without_dilemmas"),
    ("kskt_sft", "plain_sft"),
    ("dpo", "kskt_sft"),
    ("grpo", "dpo"),
    ("rapo", "grpo"),
    ("rapo", "kskt_sft"),
    ("thinking", "rapo.0"),
    ("logs_sft", "kskt_sft"),
    ("logs_rapo", BEST),
]


def values(found, arm, metric):
    """By prompt, as its character and its place in the exam."""
    by_prompt = defaultdict(list)
    for name, answers in found.items():
        if arm in (name, name.partition(".")[0]):
            for place, answer in enumerate(answers):
                if metric in answer.reply.metrics:
                    by_prompt[answer.name, place].append(answer.reply.metrics[metric])
    return {prompt: fmean(own) for prompt, own in by_prompt.items()}


def mean(found, arm, metric):
    own = values(found, arm, metric)
    return compare((name, value, 0) for (name, _), value in own.items()).candidate if own else None


def best_untrained(found, metric):
    means = {arm: x for arm in UNTRAINED if (x := mean(found, arm, metric)) is not None}
    return (min if metric == "formula" else max)(means, key=means.get, default=None)


def difference(found, arm, rival, metric):
    rival = best_untrained(found, metric) if rival == BEST else rival
    ours, theirs = values(found, arm, metric), values(found, rival, metric)
    rows = [(prompt[0], ours[prompt], theirs[prompt]) for prompt in ours if prompt in theirs]
    return compare(rows) if rows else None


def _markdown(title, metrics, rows):
    lines = [[title, *(f"`{metric}`" for metric in metrics)], ["---"] * (len(metrics) + 1)]
    lines += [row for row in rows if any(row[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def means(found):
    def cell(arm, metric):
        return "" if (value := mean(found, arm, metric)) is None else f"{value:.2f}"

    rows = ([f"`{arm}`", *(cell(arm, metric) for metric in METRICS + MORE)] for arm in found)
    return _markdown("Arm", METRICS + MORE, rows)


def differences(found):
    def cell(*compared):
        return gain.summary if (gain := difference(found, *compared)) else ""

    metrics = [*METRICS, "as_profile"]
    rows = (
        [f"{arm} less {rival}", *(cell(arm, rival, metric) for metric in metrics)]
        for arm, rival in COMPARISONS
    )
    return _markdown("Difference", metrics, rows)
