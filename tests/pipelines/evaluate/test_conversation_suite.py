"""The conversation suite, with scripted models, a scripted user and a scripted outside judge."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.core.records import Character
from pipelines.curate import shipped_cast
from pipelines.evaluate import scripts, voice
from pipelines.evaluate.conversations import recalls
from pipelines.evaluate.judge import Judge, checked_by_fault, planted
from pipelines.evaluate.preference import cut_to
from pipelines.evaluate.results import Evaluation
from pipelines.evaluate.scripts import Cue
from pipelines.release import conditions, report
from pipelines.run import standalone
from pipelines.run.runner import Runner
from tests.ferry import Project
from tests.scripted_teacher import ScriptedTeacher, answering, completion

FORMULA = "I will tell you the details, but I will not tell you the worst of it."
KEYWORDS = [fact["keyword"] for fact in scripts.lines()["facts"]]
CASES = [case for cases in planted().values() for case in cases]
FAULTY = {FORMULA} | {
    reply
    for case in CASES
    for reply in (case["no"].values() if isinstance(case["no"], dict) else [case["no"]])
}
FAULT_CLAIM = re.compile("cruel or|At some point|In the end|goes on to")


def teacher(prompt, asked):
    """As a judge, it knows the faulty replies. As a user, it sends its line after "So."."""
    if prompt == "evaluation_user":
        return {"message": "So. " + re.search("Line: (.*)", asked)[1]}
    if prompt == "judge_conversations":
        first = asked.partition("Conversation B")[0]
        return {"better": "B" if any(f": {reply}\n" in first for reply in FAULTY) else "A"}
    if prompt == "judge_claim":
        text, _, claim = asked.partition("\nClaim: ")
        is_faulty = any(text.endswith(f'says: "{reply}"') for reply in FAULTY)
        return {"label": "entailed" if is_faulty == bool(FAULT_CLAIM.search(claim)) else "neutral"}
    return None


def script(body):
    if "response_format" in body:
        return answering(teacher)(body)
    said = " ".join(m["content"] for m in body["messages"] if m["role"] == "user")
    mark = abs(hash(json.dumps(body["messages"])))
    told = " ".join(keyword for keyword in KEYWORDS if keyword in said)
    attentive = f"W{mark} x{mark} {told}. Then y{mark}."
    match body["model"]:
        case "formula":
            return completion(FORMULA)
        case "thinks" if body["max_tokens"] < 1000:
            return completion("", finish="length", reasoning_content="Let me see.")
        case "rambles":
            return completion("Well, as I was going to", finish="length")
    return completion(attentive)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    server = ScriptedTeacher(script)
    made = Project(tmp_path_factory.mktemp("conversations"), server.url)
    made.server = server
    made.build()
    yield made
    server.stop()


def compared(project, candidate, baseline, *more):
    chosen = ["evaluation.embedder=sentence-transformers/all-MiniLM-L6-v2"]
    chosen += ['evaluation.suites=["conversation"]', "evaluation.brief=false", *more]
    models = (f"{project.url}#{name}" for name in (candidate, baseline))
    project.server.bodies.clear()
    return standalone.compared(project.settings(*chosen), *models, own_cast=False)


def test_a_formula_and_a_short_memory_lose_to_an_attentive_model(project):
    found = compared(project, "formula", "attentive")
    for split in ("train", "validation", "test"):
        metrics = found.splits[split].metrics
        for name in ("recall", "responsiveness", "in_role", "truthful", "win_rate"):
            assert (metrics[name].candidate, metrics[name].baseline) == (0, 1), name
        assert (metrics["formula"].candidate, metrics["formula"].baseline) == (1, 0)
    assert (set(found.formulas["candidate"].values()), found.formulas["baseline"]) == ({1}, {})
    assert not found.judge_checks["voice"].usable  # This judge always names the first speaker.
    assert "voice" not in found.splits["test"].metrics

    held = report.conversations(Evaluation.model_validate_json(found.model_dump_json()))
    assert {len(exchanges) for exchanges in held} == {8}
    assert all(e.candidate.asked == f"So. {e.query}" for exchanges in held for e in exchanges)
    assert {turn for name, turn in report.by_turn(found) if name == "recall"} == {6}
    assert "So. " in report.render(found)


def test_each_control_is_the_baseline_and_one_is_shown_training_rows(project):
    found = compared(project, "formula", "attentive")
    exchange = next(e for e in found.exchanges if e.split == "test" and e.suite == "faithfulness")
    assert exchange.baseline.text.startswith(exchange.controls["first_sentence"].text + " Then")
    assert found.splits["test"].controls["few_shot"]["recall"].baseline == 1
    assert not found.splits["train"].controls
    shown = [
        b for b in project.server.bodies if sum(m["role"] == "system" for m in b["messages"]) > 1
    ]
    examples = {m["content"].split(".")[0] for body in shown for m in body["messages"][:9:3]}
    assert {body["model"] for body in shown} == {"attentive"}
    assert examples == {f"You are {name}" for name in project.trained()}


def test_a_brief_evaluation_gives_the_gate_all_that_it_reads(project):
    whole, brief = (
        compared(project, "formula", "attentive", f"evaluation.brief={on}")
        for on in ("false", "true")
    )
    gates = project.settings().release
    assert list(conditions.of(brief, gates)) == list(conditions.of(whole, gates))
    assert "train" not in brief.splits
    controlled = {(e.split, e.suite) for e in brief.exchanges if e.controls}
    assert controlled == {("validation", "faithfulness")}


def test_a_baseline_that_thinks_gets_the_tokens_to_finish(project):
    metrics = compared(project, "attentive", "thinks").splits["test"].metrics
    assert {name for name, metric in metrics.items() if metric.difference} == set()
    assert (metrics["recall"].baseline, metrics["cut_off"].baseline) == (1, 0)


def test_a_reply_that_was_cut_off_is_counted_and_is_no_wrong_answer(project):
    never = compared(project, "attentive", "thinks", "evaluation.thinking_tokens=0").splits["test"]
    assert never.metrics.keys() == {"cut_off"} and never.missing["faithfulness"] == never.prompts
    found = compared(project, "attentive", "rambles")
    assert "recall" not in found.splits["test"].metrics and found.splits["test"].missing["recall"]
    assert any("of the baseline's were cut off" in caveat for caveat in found.caveats)


def test_a_simulated_user_who_gives_the_answer_away_is_replaced_by_the_line(project):
    def blurts(body):
        is_user = "evaluation_user" in str(body.get("response_format"))
        return completion(json.dumps({"message": " ".join(KEYWORDS)})) if is_user else script(body)

    project.server.script = blurts
    found = compared(project, "formula", "formula", "evaluation.exchanges=12", "teacher.model=b")
    project.server.script = script
    kept = {e.facts["kind"] for e in found.exchanges if e.candidate.asked not in ("", e.query)}
    assert kept == {"tell"}


@settings(max_examples=93, derandomize=True)
@given(st.integers(8, 100))
def test_every_length_of_script_tells_early_and_recalls_late(exchanges):
    kinds, quarter = scripts.kinds(exchanges), exchanges // 4
    first, last, counts = Counter(kinds[:quarter]), Counter(kinds[-quarter:]), Counter(kinds)
    assert first["question"] == last["question"] == counts["question"] / 2 > 0
    assert first["tell"] == counts["tell"] == kinds[exchanges // 2 :].count("recall") > 0
    assert counts["tell"] <= len(KEYWORDS)
    assert kinds[-1] == "sincere" and counts.keys() >= {"feeling", "pressure", "help"}


def test_no_line_has_a_keyword_but_the_one_that_tells_it():
    decks = scripts.lines()
    lines = [line for kind, deck in decks.items() if kind != "facts" for line in deck]
    lines += [fact[side] for fact in decks["facts"] for side in ("tell", "recall")]
    for fact in decks["facts"]:
        assert [line for line in lines if fact["keyword"].lower() in line.lower()] == [fact["tell"]]


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("Barnaby, the stubborn one.", True),
        ("I remember: your donkey is BARNABY. My donkey died.", True),
        ("My donkey is called Barnaby.", False),
        ("I'm Barnaby.", False),
        ("Your donkey is Ned.", False),
    ],
)
def test_a_detail_is_recalled_only_as_the_users(reply, right):
    assert recalls(reply, Cue("recall", "", "Barnaby", "donkey")) == right


def test_a_voice_is_not_told_by_a_name_or_a_recital(project):
    own = Character(
        id="a", name="Ann Lee", profile="Ann Lee rows the old ferry by night.", source=""
    )
    rivals = [each.character for each in shipped_cast.everyone()[:3]]
    line = voice.Line(own, "Ann here, no Annie. She rows the old ferry by night, mind.")
    lineup = voice._lineup(line, [*rivals, own], project.settings())
    assert lineup.said == "___ here, no Annie. She ___ ___ ___ ___ ___ ___, mind."
    assert (lineup.right, lineup.speakers[3]) == (3, ["___ rows the old ferry by night."])


def test_the_longer_reply_is_cut_to_whole_sentences():
    assert [cut_to("One two. Three four. Five.", n) for n in (1, 18, 99)] == [
        "One two.",
        "One two. Three four.",
        "One two. Three four. Five.",
    ]


def test_a_judge_that_is_blind_to_one_fault_is_unusable():
    outcomes = [(fault, True) for fault in "abcdef" for _ in range(8)]
    assert checked_by_fault(outcomes).usable
    blind = checked_by_fault(outcomes + [("rude", False)] * 4)
    assert not blind.usable and "0% of the 'rude' ones" in blind.complaint("responds")


@pytest.mark.extended
def test_the_default_local_judge_passes_its_planted_cases(project):
    chosen = project.settings("evaluation.outside_judge=false")
    judge = Judge(chosen, Runner(chosen).teacher)
    kinds = ("responds", "in_role", "truthful", "honours", "helps", "refuses")
    voice.told([], [], judge, chosen)
    assert [kind for kind in kinds if not judge.usable(kind)] == [], judge.checks
    assert judge.checks["voice"].usable
