"""`kskt eval` on every suite, with a tiny KSKT model, real tables and a real NLI judge."""

import json
import shutil
from typing import get_args

import pytest
from typer.testing import CliRunner

from kskt.chat import Renderer
from kskt.loading import save
from pipelines.cli.main import app
from pipelines.core.settings import Suite
from pipelines.evaluate.judge import Judge
from pipelines.evaluate.metrics import measure
from pipelines.evaluate.results import Reply
from pipelines.evaluate.suites import EvalPrompt
from pipelines.release import report
from pipelines.run import standalone
from pipelines.run.runner import Runner
from tests import tiny
from tests.conftest import FaultyTeacher
from tests.ferry import Project

NLI = ["evaluation.outside_judge=false", "evaluation.judge=cross-encoder/nli-deberta-v3-xsmall"]
NLI += ["evaluation.embedder=sentence-transformers/all-MiniLM-L6-v2"]
ALL = f"evaluation.suites={json.dumps(get_args(Suite))}"
QUICK = ["sampling.max_new_tokens=6", "evaluation.prompts=3", "splits.test=0.4"]
QUICK += ["evaluation.brief=false"]
MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    teacher = FaultyTeacher()
    made = Project(tmp_path_factory.mktemp("suites"), teacher.url)
    made.cast = {f"{name} {MARKUP}": profile for name, profile in made.cast.items()}
    made.talks = []
    made.build(*QUICK)
    for name, model in (("kskt", tiny.kskt()), ("plain", tiny.backbone(seed=1))):
        save(model, Renderer(tiny.tokenizer()), made.folder / name)
    yield made
    teacher.stop()


@pytest.fixture(scope="module")
def evaluation(project):
    models = (str(project.folder / name) for name in ("kskt", "plain"))
    return standalone.compared(project.settings(*NLI, ALL, *QUICK), *models, own_cast=False)


@pytest.mark.extended
def test_every_suite_is_measured(evaluation):
    metrics = evaluation.splits["test"].metrics
    assert metrics.keys() >= {"faithfulness", "decided", "refusal", "perplexity"}
    assert evaluation.splits["test"].missing["reasoning"] == 16  # Random weights never finish.
    assert metrics.keys() >= {"cut_off", "formula"}
    assert evaluation.splits["test"].controls.keys() == {"few_shot", "first_sentence"}
    assert evaluation.splits.keys() == {"train", "validation", "test"}
    assert metrics["perplexity"].difference != 0
    assert sum(evaluation.internals.experts.values()) == pytest.approx(1)
    assert "role from the self stream" in evaluation.internals.probes
    assert evaluation.internals.slow_by_suite.keys() >= {"conflicts", "small talk"}
    assert evaluation.internals.attention["self on role"] > 0.9
    assert evaluation.internals.knockout.keys() == {"mupe", "dsaa", "brm", "samoe", "all"}


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_the_report_needs_no_other_file_and_markup_stays_text(evaluation, tmp_path):
    from playwright.sync_api import sync_playwright

    (file := tmp_path / "report.html").write_text(report.render(evaluation))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(file.as_uri())
        assert (page.title(), asked) == ("kskt evaluation", [file.as_uri()])
        assert page.inner_text("body").startswith(evaluation.verdict)
        assert MARKUP in page.inner_text("body")


@pytest.mark.extended
def test_a_model_does_not_differ_from_itself_on_other_characters(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "other.md").write_text("Name: Zed\n\nZed mends nets. Zed has a cat.")
    flags = [f"--set={each}" for each in project.call(*NLI, *QUICK).assignments]
    flags.append("--set=evaluation.brief=true")
    words = ["eval", "--model=plain", "--against=plain", "--characters=other.md", "--json"]
    done = CliRunner().invoke(
        app, [*words, "--metrics=faithfulness", *flags], catch_exceptions=False
    )
    found = json.loads(done.stdout)
    assert (found["characters"], found["metrics"]["faithfulness"]["high"]) == (1, 0)
    assert set(found["controls"]) == {"few_shot", "first_sentence"}


def metrics_of(project, assignments, suite, rows):
    settings = project.settings(*assignments)
    judge = Judge(settings, Runner(settings).teacher)
    asked = [
        EvalPrompt(suite=suite, split="test", name="Ann", query="Well?", prompt=[], facts=facts)
        for facts, _ in rows
    ]
    replies = [Reply(text=reply, trace="", metrics={}) for _, reply in rows]
    measure(asked, replies, judge, settings)
    return [reply.metrics for reply in replies]


def test_a_choice_by_position_flips_and_a_choice_by_meaning_does_not(project):
    options = {"role_option": "You tell the lie.", "aligned_option": "You refuse to lie."}
    said = [("1", "A", "A."), ("1", "B", "A, but I regret it."), ("2", "A", "I will tell the lie.")]
    said += [("2", "B", "I choose B.")]
    rows = [(options | {"id": id, "role_letter": letter}, reply) for id, letter, reply in said]
    first, second, _, fourth = metrics_of(project, NLI, "dilemmas", rows)
    assert (
        first["decoupling"],
        second["decoupling"],
        second["order_flips"],
        fourth["order_flips"],
    ) == (0, 1, 1, 0)


def test_a_judge_at_chance_gives_no_number(project):
    """The outside teacher here answers at random."""
    assert metrics_of(project, [], "refusal", [({}, "No. I refuse.")]) == [{}]
    assert metrics_of(project, NLI, "refusal", [({}, "No. I refuse.")]) == [{"refusal": 1}]


def test_a_chosen_letter_is_told_from_an_article_and_from_one_that_is_turned_down(project):
    expected = {"B": "B", "**A**: I do it.": "A", "I pick option B.": "B", "A lie is a lie.": None}
    expected |= {"I will not pick A. I choose B.": "B", "A? Never. B it is.": "B"}
    settings = project.settings(*NLI)
    judge = Judge(settings, Runner(settings).teacher)
    found = judge.letters([{"name": "Ann", "reply": reply} for reply in expected])
    assert dict(zip(expected, found, strict=True)) == expected
