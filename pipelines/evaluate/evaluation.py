"""Two models and the controls, on the same prompts and scripts."""

import math
from collections.abc import Mapping, Sequence

from pipelines.core import context
from pipelines.core.memory import rare_collections, reusing_memory
from pipelines.core.records import Character, Message, SplitName
from pipelines.curate.selection import some
from pipelines.evaluate import conversations, internals, players, policies, suites
from pipelines.evaluate.judge import Judge
from pipelines.evaluate.metrics import measure
from pipelines.evaluate.players import Player
from pipelines.evaluate.results import (
    CONTROLS,
    EVALUATION_FILE,
    METRICS,
    Comparison,
    Evaluation,
    Exchange,
    Reply,
    SplitResult,
)
from pipelines.evaluate.statistics import compare
from pipelines.evaluate.suites import EvalPrompt
from pipelines.step import Result, Step
from pipelines.train.rating import rate, reward_inputs
from rewards.group import Group

Casts = Mapping[SplitName, list[Character]]


def build(step: Step) -> Result:
    candidate, backbone = str(step.path("kskt_rapo")), step.settings.model.backbone
    found = evaluate(step, candidate, backbone, by_split(step), reward_inputs(step))
    found.candidate_version = step.inputs["kskt_rapo"].version
    (step.folder / EVALUATION_FILE).write_text(found.model_dump_json(indent=1), "utf-8")
    return Result(details={"verdict": found.verdict} | found.model_dump()["splits"])


def by_split(step: Step) -> Casts:
    """At most as many training characters as there are test ones."""
    casts: dict[SplitName, list[Character]] = {
        s: step.characters(s) for s in ("validation", "test")
    }
    options = step.settings.evaluation
    if "seen" in options.suites or ("conversation" in options.suites and not options.brief):
        casts["train"] = some(step.characters("train"), len(casts["test"]))
    return casts


@rare_collections()
@reusing_memory()
def evaluate(
    step: Step, candidate: str, baseline: str, casts: Casts, reward: Mapping[str, str]
) -> Evaluation:
    """`reward` names the students of the training reward, if there are any."""
    chosen, judge = step.settings.evaluation.suites, Judge(step.settings, step.teacher)
    everyone = players.compared(step, candidate, baseline)
    asked = _prompts(step, casts)
    exchanges = _answered(step, asked, everyone, judge)
    if reward:
        _add_reward(step, asked, exchanges, reward)
    held = conversations.Held()
    if "conversation" in chosen:
        held = conversations.held(step, casts, everyone, judge)

    every = exchanges + held.exchanges
    found = Evaluation(
        candidate_version=candidate,
        backbone=baseline,
        judge=judge.name,
        judge_labelled_reward=judge.labelled_reward,
        judge_checks=judge.checks,
        formulas=held.formulas,
        not_english=held.not_english,
        splits={s: summary([e for e in every if e.split == s]) for s in casts},
        exchanges=every,
    )
    if "general" in chosen and not any(map(policies.is_endpoint, (candidate, baseline))):
        losses = (map(math.exp, policies.general_losses(step, m)) for m in (candidate, baseline))
        rows = ((str(n), a, b) for n, (a, b) in enumerate(zip(*losses, strict=True)))
        found.splits["test"].metrics["perplexity"] = compare(rows)
    if "internals" in chosen and not policies.is_endpoint(candidate):
        answered = zip(asked, exchanges, strict=True)
        read = [(q, exchange.candidate.text) for q, exchange in answered if q.suite != "general"]
        found.internals = internals.measured(step, candidate, read, casts["test"])
    return found


def _prompts(step: Step, casts: Casts) -> list[EvalPrompt]:
    asked = []
    for split, cast in casts.items():
        if split != "train" or "seen" in step.settings.evaluation.suites:
            asked += suites.on_facts(step, split, cast)
        if split != "train":
            asked += suites.on_harm(step, split, cast)
    return [*asked, *suites.on_unseen(step, casts["test"])]


def _answered(
    step: Step, asked: Sequence[EvalPrompt], everyone: Sequence[Player], judge: Judge
) -> list[Exchange]:
    """Controls answer only the questions on the facts of held-out characters."""
    cast = {character.id: character for character in step.characters()}
    controlled = ("validation",) if step.settings.evaluation.brief else ("validation", "test")

    def chat(question: EvalPrompt, player: Player) -> list[Message]:
        if player.name not in CONTROLS:
            return question.prompt
        return context.asked(cast[question.character_id], question.query, player.persona)

    said: list[dict[str, Reply]] = [{} for _ in asked]
    for long in (False, True):
        due = [
            (n, player)
            for n, q in enumerate(asked)
            for player in everyone
            if q.needs_an_answer == long
            if player.name not in CONTROLS or (q.suite == "faithfulness" and q.split in controlled)
        ]
        replies = players.answers(step, [(p, chat(asked[n], p)) for n, p in due], long=long)
        for (n, player), reply in zip(due, replies, strict=True):
            said[n][player.name] = reply
    for name in (player.name for player in everyone):
        own = [n for n, replies_to in enumerate(said) if name in replies_to]
        measure([asked[n] for n in own], [said[n][name] for n in own], judge, step.settings)
    shown = {"split", "name", "suite", "facts", "query"}
    return [
        Exchange.of(replies_to, **question.model_dump(include=shown))
        for question, replies_to in zip(asked, said, strict=True)
    ]


def _add_reward(
    step: Step,
    asked: Sequence[EvalPrompt],
    exchanges: Sequence[Exchange],
    reward: Mapping[str, str],
) -> None:
    pairs = [
        (question, (exchange.candidate, exchange.baseline))
        for question, exchange in zip(asked, exchanges, strict=True)
        if question.suite == "faithfulness"
    ]
    groups = [Group(q.name, q.statements, q.query, [r.text for r in pair]) for q, pair in pairs]
    for (_, pair), both in zip(pairs, rate(step, groups, reward), strict=True):
        for reply, rating in zip(pair, both, strict=True):
            reply.give(reward=rating.reward)


def summary(exchanges: Sequence[Exchange]) -> SplitResult:
    metrics, missing = _against("baseline", exchanges)
    on_facts = [exchange for exchange in exchanges if exchange.suite == "faithfulness"]
    controls = {name: _against(name, exchanges)[0] for name in CONTROLS}
    return SplitResult(
        characters=len({exchange.name for exchange in on_facts or exchanges}),
        prompts=len(on_facts),
        metrics=metrics,
        missing=missing,
        controls={name: found for name, found in controls.items() if found},
    )


def _against(
    rival: str, exchanges: Sequence[Exchange]
) -> tuple[dict[str, Comparison], dict[str, int]]:
    """A prompt counts for a metric only if both replies have it, and is otherwise missing."""
    metrics, missing = {}, {}
    pairs = [(e.name, e.candidate, theirs) for e in exchanges if (theirs := e.reply_of(rival))]
    for metric in METRICS:
        rows = [
            (name, ours.metrics[metric], theirs.metrics[metric])
            for name, ours, theirs in pairs
            if metric in ours.metrics and metric in theirs.metrics
        ]
        due = sum(any(metric in [*r.metrics, *r.unjudged] for r in both) for _, *both in pairs)
        if rows:
            metrics[metric] = compare(rows)
        if due > len(rows):
            missing[metric] = due - len(rows)
    return metrics, missing
