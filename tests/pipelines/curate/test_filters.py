import pytest

from pipelines.curate import filters

EXAMPLE = "The visitor wants my ladder to clear a gutter."


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("The visitor wants my bicycle.", None),
        ("我想帮助他。", None),
        ("...", "empty text"),
        ("I will tell them about", "an unfinished sentence"),
        ("As an AI, I cannot feel.", "assistant boilerplate"),
        ("I like it, I like it, I like it.", "repeats itself"),
        (EXAMPLE, "copied from the prompt's example"),
    ],
)
def test_a_fault_is_named(text, reason):
    assert filters.poorly_written(["A fine sentence.", text], EXAMPLE) == reason


def test_steps_must_differ():
    assert filters.repeated(["I will say no.", "They want a loan.", "I will say no!"])
    assert not filters.repeated(["I will say no.", "They want a loan."])
