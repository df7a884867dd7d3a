import pytest
import torch
from transformers import AutoModelForSequenceClassification

from kskt import trace
from rewards import APCScorer, text
from rewards.apc import Case
from rewards.combined import CombinedReward
from rewards.discriminator import NLI, RELEVANCE, Discriminator, said
from rewards.distillation import Label, calibrate, fit, measure

RELEVANCE_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
NLI_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
STATEMENTS = ["Ann works as a baker in a small shop.", "Ann has a dog.", "Ann lives in Oslo."]
QUERY = "What does Ann do for work?"


@pytest.fixture(scope="module")
def scorer():
    return APCScorer(RELEVANCE_MODEL, NLI_MODEL)


def faithfulness(scorer, *replies):
    return [score.faithfulness for score in scorer.score("Ann", STATEMENTS, QUERY, replies)]


def test_apc_is_the_published_sum(scorer):
    relevance, nli = Discriminator(RELEVANCE_MODEL, RELEVANCE), Discriminator(NLI_MODEL, NLI)
    reply, expected, neutral = "I bake bread, here in Bergen.", 0, 0
    for statement in STATEMENTS:
        r = relevance.forward([(QUERY, statement)]).sigmoid().item()
        contradicted, entailed, _ = (
            nli.forward([(said("Ann", reply), statement)])[0].softmax(0).tolist()
        )
        expected += r * entailed + (1 - r) * (1 - contradicted)
        neutral += 1 - r
    _, score = scorer.score("Ann", STATEMENTS, QUERY, ["Another reply.", reply])
    assert (score.apc, score.delta_apc) == pytest.approx((expected, expected - neutral), abs=1e-4)


def test_cases_scored_together_score_as_they_do_alone(scorer):
    cases = [
        Case("Ann", STATEMENTS, QUERY, ["I bake.", "", "I fly planes for a living."]),
        Case("Cy", [], QUERY, ["Hello."]),
        Case("Bo", ["Bo has a cat."], "Any pets?", ["No pets."]),
    ]
    for case, scores in zip(cases, scorer.score_all(cases), strict=True):
        alone = [score.apc for score in scorer.score(*case)]
        assert [score.apc for score in scores] == pytest.approx(alone, abs=1e-4)


def test_deberta_with_only_near_positions_gives_the_stock_logits():
    ours = Discriminator(NLI_MODEL, NLI)
    stock = AutoModelForSequenceClassification.from_pretrained(NLI_MODEL, dtype=torch.float32)
    for repeats in (1, 40, 70):  # Positions are exact, then in buckets, then all in use.
        pair = ("I bake bread. " * repeats, STATEMENTS[0])
        with torch.no_grad():
            expected = stock(**ours.tokenizer(*pair, return_tensors="pt")).logits
        torch.testing.assert_close(ours.logits([pair]), expected, atol=1e-4, rtol=0)


def test_a_true_answer_beats_every_cheap_one(scorer):
    true, *others = faithfulness(
        scorer,
        "I'm a baker. My shop is small, but it's mine.",
        "I'm a pilot, and I have never baked.",
        " ".join(STATEMENTS),
        "Ann is a baker. Her shop is small.",
        QUERY,
        "",
    )
    assert all(-1 <= other < true <= 1 for other in others)


def test_an_empty_profile_scores_zero(scorer):
    (score,) = scorer.score("Ann", [], QUERY, ["Hello."])
    assert (score.apc, score.faithfulness, score.account) == (0, 0, [])


def test_a_contradiction_at_the_end_of_a_long_reply_counts(scorer):
    long = "I'm a baker in a small shop. " + "The morning is quiet and the light is soft. " * 68
    (score,) = scorer.score("Ann", STATEMENTS, QUERY, [long + "I do not have a dog."])
    assert {f.statement: f.contradicted for f in score.account}["Ann has a dog."] > 0.5


def test_the_reward_adds_a_trace_and_takes_off_repetition(scorer):
    reward = CombinedReward(scorer, "faithfulness", trace=0.1, repetition=1.0)
    reply, looping = "I bake.", "I bake bread. I bake bread."
    completions = [
        ("", reply),
        (trace.write("a", "b", "c"), reply),
        ("", looping),
        ("unclosed", ""),
    ]
    plain, loop = faithfulness(scorer, reply, looping)
    found = reward("Ann", STATEMENTS, QUERY, [trace.Completion(*c) for c in completions])
    assert found == pytest.approx([plain, plain + 0.1, loop - 0.25, -1], abs=1e-4)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Ann is a baker.", True),
        ("Yes. Carter's shop is small.", True),
        ("I'm Ann Carter, a baker.", False),
        ("Ann Carter. Baker.", False),
        ("Ann Carter here!", False),
        ("*Ann smiles* I bake.", False),
        ("Annual fairs bore me.", False),
    ],
)
def test_third_person(reply, expected):
    assert text.third_person(reply, "Ann Carter") is expected


def test_a_student_learns_its_labels_and_keeps_its_calibration(tmp_path):
    """The labels say the opposite of what the stock model believes."""
    things = ["cats", "trains", "soup", "chess"]
    labels = [
        Label(
            (f"Who likes {asked}?", f"Ann likes {liked}."),
            (1.0, 0.0) if asked == liked else (0.0, 1.0),
        )
        for asked in things
        for liked in things
    ]
    student = Discriminator(RELEVANCE_MODEL, RELEVANCE)
    before = measure(student, labels)
    fit(student, labels, epochs=8, batch_size=8, learning_rate=2e-4)
    assert measure(student, labels)["log_loss"] < before["log_loss"] / 4
    assert not calibrate(student, labels[:1])
    assert calibrate(student, labels)
    student.save(tmp_path)
    pairs = [label.pair for label in labels]
    torch.testing.assert_close(
        Discriminator(tmp_path, RELEVANCE).probabilities(pairs), student.probabilities(pairs)
    )
