"""The two APC discriminators: fitted on training characters, calibrated on validation ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pipelines.errors import RunError
from pipelines.memory import rare_collections
from pipelines.records import NLILabel, RelevanceLabel, Split
from pipelines.step import Result, Step
from rewards.discriminator import NLI, RELEVANCE, Discriminator, said
from rewards.distillation import Label, calibrate, fit, measure, step_count


def relevance_model(step: Step) -> Result:
    labels = (
        (
            row.character_id,
            Label((row.query, row.statement), (1.0 - row.relevant, 1.0 * row.relevant)),
        )
        for row in step.read("relevance_labels", RelevanceLabel)
    )
    return _distill(step, step.settings.students.relevance, RELEVANCE, labels)


def nli_model(step: Step) -> Result:
    labels = (
        (
            r.character_id,
            Label((said(r.name, r.reply), r.statement), (r.entailed, r.neutral, r.contradicted)),
        )
        for r in step.read("nli_labels", NLILabel)
    )
    return _distill(step, step.settings.students.nli, NLI, labels)


@rare_collections()
def _distill(
    step: Step, start: str, classes: Sequence[str], rows: Iterable[tuple[str, Label]]
) -> Result:
    split_of = {row.character_id: row.split for row in step.read("splits", Split)}
    labels: dict[str, list[Label]] = defaultdict(list)
    for character_id, label in rows:
        labels[split_of[character_id]].append(label)
    if not labels["train"]:
        raise RunError(
            f"{step.asset} has no labels of training characters. "
            "See the quarantined rows of statements and queries in `kskt status`."
        )

    def assessed(model: Discriminator) -> dict[str, Any]:
        calibrated = calibrate(model, labels["validation"])
        scores = {split: measure(model, labels[split]) for split in ("validation", "test")}
        return {"calibrated": calibrated, **scores}

    options = step.settings.students
    untrained, student = Discriminator(start, classes), Discriminator(start, classes)
    steps = step_count(len(labels["train"]), options.batch_size, options.epochs)
    with step.track("fitting", steps) as advance:
        fit(
            student,
            labels["train"],
            advance=advance,
            **options.model_dump(exclude={"relevance", "nli"}),
        )
    before, after = assessed(untrained), assessed(student)
    worse = after["validation"].get("log_loss", 0) > before["validation"].get("log_loss", 0)
    (untrained if worse else student).save(step.folder)
    return Result(
        details={
            "start": start,
            "training_labels": len(labels["train"]),
            "used": "untrained" if worse else "student",
            "untrained": before,
            "student": after,
        }
    )
