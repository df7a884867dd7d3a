"""The release gate. It reads validation characters only. The current release is outside state."""

import json
import shutil
from pathlib import Path

from pipelines.errors import RunError
from pipelines.evaluate.evaluation import held_out, judge_from, replies
from pipelines.evaluate.results import Comparison, Evaluation
from pipelines.evaluate.statistics import compare
from pipelines.step import Result, Step
from pipelines.workspace import MANIFEST, Manifest, write_text


def build(step: Step) -> Result:
    evaluation = Evaluation.read(step.path("evaluation"))
    candidate = step.inputs["kskt_rapo"].version
    if evaluation.candidate_version != candidate:
        raise RunError("The evaluation is of another checkpoint. Materialize evaluation first.")
    released, reason = _decide(step, evaluation)
    current = step.workspace.current_release()
    if released and not (current and _version(current) == candidate):
        current = _publish(step)
    decision = {
        "released": released,
        "reason": reason,
        "candidate": candidate,
        "release": int(current.name) if current else None,
    }
    (step.folder / "decision.json").write_text(json.dumps(decision, indent=1))
    return Result(details=decision)


def _decide(step: Step, evaluation: Evaluation) -> tuple[bool, str]:
    gain, needed = (
        evaluation.splits["validation"].metrics["faithfulness"],
        step.settings.release.min_gain,
    )
    found = f"On validation characters, faithfulness differs from the backbone's by {gain.summary}"
    if gain.low <= needed:
        return False, f"{found}, and the interval must lie above {needed:g}."
    current = step.workspace.current_release()
    if current and _version(current) != evaluation.candidate_version:
        against = _against(step, current, evaluation)
        found += f", and from release {current.name}'s by {against.summary}"
        if against.difference < 0:
            return False, f"{found}, which is worse."
    return True, f"{found}."


def _version(model: Path) -> str:
    return Manifest.model_validate_json((model / MANIFEST).read_bytes()).version


def _against(step: Step, release: Path, evaluation: Evaluation) -> Comparison:
    asked, judge = held_out(step, "validation"), judge_from(step.settings)
    ours = {(e.name, e.query): e.candidate.metrics["faithfulness"] for e in evaluation.exchanges}
    rows = []
    for occasion, theirs in zip(asked, replies(step, release, asked), strict=True):
        name, query = occasion.name, occasion.query.text
        if (name, query) not in ours:
            raise RunError("The evaluation is of other prompts. Materialize evaluation first.")
        (score,) = judge.score(name, occasion.statements, query, [theirs.reply])
        rows.append((name, ours[name, query], score.faithfulness))
    return compare(rows)


def _publish(step: Step) -> Path:
    releases = step.workspace.releases
    number = max((int(folder.name) for folder in releases.glob("[0-9]*")), default=0) + 1
    draft = releases / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(step.path("kskt_rapo"), draft)
    folder = draft.rename(releases / str(number))
    write_text(releases / "current", folder.name)
    return folder
