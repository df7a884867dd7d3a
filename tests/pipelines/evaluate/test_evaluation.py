from types import SimpleNamespace

import numpy as np
import pytest

from pipelines.errors import RunError
from pipelines.evaluate import release, report
from pipelines.evaluate.results import (
    EVALUATION_FILE,
    Comparison,
    Evaluation,
    Exchange,
    Reply,
    SplitResult,
)
from pipelines.evaluate.statistics import compare
from pipelines.settings import Settings
from pipelines.workspace import MANIFEST, Manifest, Workspace


def gain(low):
    return Comparison(candidate=1, baseline=0, difference=low + 0.1, low=low, high=low + 0.2)


def evaluation(version, validation, test):
    reply = Reply(text="<script>alert(1)</script>", trace="", metrics={"faithfulness": 0})
    lows = {"validation": validation, "test": test}
    return Evaluation(
        candidate_version=version,
        backbone="b",
        judge="j",
        splits={
            s: SplitResult(characters=3, prompts=9, metrics={"faithfulness": gain(low)})
            for s, low in lows.items()
        },
        exchanges=[
            Exchange(split="test", name="<b>Ann", query="?", candidate=reply, baseline=reply)
        ],
    )


@pytest.fixture
def decide(tmp_path):
    def decided(version, evaluated):
        model = tmp_path / version
        model.mkdir(exist_ok=True)
        manifest = Manifest(
            asset="kskt_rapo",
            fingerprint="f",
            version=version,
            code_version="c",
            inputs={},
            settings={},
            seconds=0,
        )
        (model / MANIFEST).write_text(manifest.model_dump_json())
        (tmp_path / EVALUATION_FILE).write_text(evaluated.model_dump_json())
        step = SimpleNamespace(
            path={"evaluation": tmp_path, "kskt_rapo": model}.get,
            inputs={"kskt_rapo": manifest},
            workspace=Workspace(tmp_path),
            settings=Settings(root=tmp_path),
            folder=tmp_path,
        )
        details = release.build(step).details
        return details["released"], details["release"]

    return decided


def test_the_gate_reads_validation_characters_only(decide):
    assert decide("a", evaluation("a", validation=-0.01, test=0.5)) == (False, None)
    assert decide("a", evaluation("a", validation=0.01, test=-0.5)) == (True, 1)
    assert decide("a", evaluation("a", validation=0.01, test=-0.5)) == (True, 1)


def test_a_candidate_that_is_worse_than_the_release_does_not_replace_it(decide, monkeypatch):
    decide("a", evaluation("a", 0.5, 0.5))
    monkeypatch.setattr(release, "_against", lambda *_: gain(-0.3))
    assert decide("b", evaluation("b", 0.1, 0.1)) == (False, 1)
    monkeypatch.setattr(release, "_against", lambda *_: gain(0.0))
    assert decide("c", evaluation("c", 0.6, 0.6)) == (True, 2)


def test_another_checkpoints_evaluation_releases_nothing(decide):
    with pytest.raises(RunError, match="another checkpoint"):
        decide("b", evaluation("a", 0.5, 0.5))


def test_markup_stays_text_in_the_report():
    page = report.render(evaluation("a", 0.5, 0.5))
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_every_character_weighs_the_same():
    found = compare([("a", 1, 0), ("a", 1, 0), ("a", 1, 0), ("b", 0, 0)])
    assert (found.difference, found.low, found.high) == (0.5, 0, 1)


@pytest.mark.parametrize(("effect", "fewest", "most"), [(0.0, 0, 10), (1.5, 90, 100)])
def test_with_three_characters_noise_is_seldom_a_gain_and_a_large_effect_is(effect, fewest, most):
    random = np.random.default_rng(0)
    trials = (
        compare((name, random.normal(effect), 0) for name in "abc" for _ in range(6))
        for _ in range(100)
    )
    assert fewest <= sum(trial.low > 0 for trial in trials) <= most
