"""The candidate against its backbone, on the same prompts of characters it was not trained on."""

from collections.abc import Sequence
from pathlib import Path

from kskt import KSKTForCausalLM
from kskt.loading import load
from kskt.sampling import sample
from kskt.trace import OPEN, Completion
from pipelines.errors import RunError
from pipelines.evaluate.results import (
    EVALUATION_FILE,
    METRICS,
    Evaluation,
    Exchange,
    Reply,
    SplitResult,
)
from pipelines.evaluate.statistics import compare
from pipelines.memory import rare_collections, reusing_memory
from pipelines.persona import plain
from pipelines.policy import Occasion, discriminators, occasions, reward_from
from pipelines.records import SplitName
from pipelines.settings import Settings
from pipelines.step import Result, Step
from rewards import text
from rewards.apc import APCScorer, Case

HELD_OUT: tuple[SplitName, ...] = ("validation", "test")


def held_out(step: Step, split: SplitName) -> list[Occasion]:
    asked = occasions(step, step.characters(split), step.settings.evaluation.prompts)
    if not asked:
        raise RunError(
            f"No {split} character has both a statement and a query. Add characters, "
            "or see what `kskt status` has quarantined."
        )
    return asked


def replies(step: Step, model: str | Path, asked: Sequence[Occasion]) -> list[Completion]:
    """Greedy, so that the comparison holds no sampling noise."""
    loaded, renderer = load(model)
    # A backbone that was never taught to think would be ruined by an open thinking block.
    taught = isinstance(loaded, KSKTForCausalLM) or OPEN in renderer.tokenizer.chat_template
    think = step.settings.sampling.think and taught
    prompts = [renderer.prompt(plain(occasion.prompt), think=think) for occasion in asked]
    options = step.settings.sampling.model_dump(exclude={"think"}) | {"temperature": 0}
    with step.track("answering", len(asked)) as advance:
        groups = sample(loaded, renderer, prompts, advance=advance, **options)
    return [renderer.read(tokens, think=think) for (tokens,) in groups]


def judge_from(settings: Settings) -> APCScorer:
    """Stock models, which nothing in the graph was trained on or against."""
    options = settings.evaluation
    return APCScorer(
        options.relevance, options.judge, max_statements=options.statements, low_precision=True
    )


@rare_collections()
@reusing_memory()
def build(step: Step) -> Result:
    settings = step.settings
    labelled = [(split, occasion) for split in HELD_OUT for occasion in held_out(step, split)]
    asked = [occasion for _, occasion in labelled]
    candidates = replies(step, step.path("kskt_rapo"), asked)
    baselines = replies(step, settings.model.backbone, asked)
    answered = [
        (occasion.name, occasion.statements, occasion.query.text, pair)
        for occasion, *pair in zip(asked, candidates, baselines, strict=True)
    ]
    with step.track("judging", len(asked)) as advance:
        cases = [Case(*group[:3], [c.reply for c in group[3]]) for group in answered]
        judged = judge_from(settings).score_all(cases, advance)
    with step.track("rewarding", len(asked)) as advance:
        reward = reward_from(settings, discriminators(step))
        rewarded = reward.of_groups(answered, advance)

    names = [name for name in METRICS if name != "well_formed_trace" or settings.sampling.think]
    exchanges = []
    for (split, occasion), (*_, pair), scores, rewards in zip(
        labelled, answered, judged, rewarded, strict=True
    ):
        candidate, baseline = (
            _reply(occasion, completion, score.faithfulness, value)
            for completion, score, value in zip(pair, scores, rewards, strict=True)
        )
        exchanges.append(
            Exchange(
                split=split,
                name=occasion.name,
                query=occasion.query.text,
                candidate=candidate,
                baseline=baseline,
            )
        )

    evaluation = Evaluation(
        candidate_version=step.inputs["kskt_rapo"].version,
        backbone=settings.model.backbone,
        judge=settings.evaluation.judge,
        splits={
            split: _summary([e for e in exchanges if e.split == split], names) for split in HELD_OUT
        },
        exchanges=exchanges,
    )
    (step.folder / EVALUATION_FILE).write_text(evaluation.model_dump_json(indent=1), "utf-8")
    return Result(details={"verdict": evaluation.verdict} | evaluation.model_dump()["splits"])


def _reply(occasion: Occasion, completion: Completion, judged: float, reward: float) -> Reply:
    said = completion.reply
    metrics = {
        "faithfulness": judged,
        "reward": reward,
        "recitation": text.copied(said, occasion.prompt[0].content),
        "third_person": text.third_person(said, occasion.name),
        "repetition": text.repetition(said),
        "well_formed_trace": completion.well_formed,
        "words": len(text.words(said)),
    }
    return Reply(text=said, trace=completion.trace, metrics=metrics)


def _summary(exchanges: Sequence[Exchange], names: Sequence[str]) -> SplitResult:
    metrics = {
        name: compare(
            (e.name, e.candidate.metrics[name], e.baseline.metrics[name]) for e in exchanges
        )
        for name in names
    }
    characters = len({exchange.name for exchange in exchanges})
    return SplitResult(characters=characters, prompts=len(exchanges), metrics=metrics)
