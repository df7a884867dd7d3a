import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.curate.mix import repeats
from pipelines.curate.overlap import EXACT, NEAR, Reserved, duplicates


def sentence(chance, length=60):
    return [f"w{chance.randrange(5000)}" for _ in range(length)]


@pytest.mark.parametrize("count", [5, 300], ids=["compared in pairs", "hashed"])
def test_planted_copies_are_found_and_nothing_else(count):
    chance = random.Random(0)
    originals = [sentence(chance) for _ in range(count)]
    edited = [[*words[:30], "changed", *words[31:]] for words in originals]
    half_new = [words[:30] + sentence(chance, 30) for words in originals]
    texts = [" ".join(words) for words in originals + edited + half_new]
    found = duplicates([("a", text) for text in [*texts, texts[0].upper() + "!"]], 0.8)
    assert found == {count + i: NEAR for i in range(count)} | {3 * count: EXACT}


def test_scopes_are_kept_apart_and_short_facts_are_not_merged():
    texts = [("a", "Ann is 35."), ("b", "Ann is 35."), ("a", "Ann is 36."), ("a", "ann is 35")]
    assert duplicates(texts, 0.8) == {3: EXACT}


words = st.lists(st.sampled_from("ab"), max_size=12).map(" ".join)


@settings(max_examples=100, derandomize=True)
@given(st.lists(words, max_size=4), words)
def test_overlap_equals_a_search_for_every_run(reserved, text):
    runs = [
        " ".join(found[i : i + 8])
        for found in map(str.split, reserved)
        for i in range(max(len(found) - 7, 1))
        if len(found) >= 6
    ]
    assert Reserved(reserved, 8).overlaps([text]) == any(run in text for run in runs)


def test_weights_hold_on_average_and_nest():
    ids = list(map(str, range(2000)))
    for weight in (0, 0.25, 1, 2.5):
        assert sum(repeats(id, weight) for id in ids) == pytest.approx(weight * 2000, rel=0.1)
    assert all(repeats(id, 0.25) <= repeats(id, 0.5) <= repeats(id, 1) == 1 for id in ids)
