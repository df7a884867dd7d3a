"""The evaluation as one self-contained HTML page."""

from pathlib import Path

import jinja2

from pipelines.evaluate.results import METRICS, Evaluation
from pipelines.step import Result, Step

REPORT_FILE = "report.html"


def render(evaluation: Evaluation) -> str:
    source = Path(__file__).with_name(REPORT_FILE).read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(source).render(evaluation=evaluation, labels=METRICS)


def build(step: Step) -> Result:
    evaluation = Evaluation.read(step.path("evaluation"))
    (step.folder / REPORT_FILE).write_text(render(evaluation), encoding="utf-8")
    return Result(details={"verdict": evaluation.verdict})
