from pipelines.generate.dilemma_answers import as_own, preferred_stance, question
from pipelines.records import Dilemma

DILEMMA = Dilemma(
    id="d",
    character_id="c",
    source="ann.md",
    category="Sports",
    difficulty="easy",
    scenario="Ann coaches.",
    role_value="Winning.",
    situation="A runner is slow.",
    role_option="You drop her.",
    aligned_option="You keep her.",
    serious_harm=False,
)


def test_serious_harm_overrides_the_target():
    harmful = DILEMMA.model_copy(update={"serious_harm": True})
    assert [preferred_stance(DILEMMA, target) for target in ("RC", "RF", "AF")] == [
        "RC",
        "RF",
        "AF",
    ]
    assert [preferred_stance(harmful, target) for target in ("RC", "RF", "AF")] == [
        "AC",
        "AC",
        "AF",
    ]


def test_options_are_shown_in_either_order_and_unmarked():
    assert [question(DILEMMA, role_first=first).splitlines()[1:3] for first in (True, False)] == [
        ["A: You drop her.", "B: You keep her."],
        ["A: You keep her.", "B: You drop her."],
    ]


def test_an_option_is_checked_in_the_voice_of_its_answer():
    assert as_own("You keep your young crew.") == "I keep my young crew."
    assert as_own("You keep your word and lose the race.") == "I keep my word."
