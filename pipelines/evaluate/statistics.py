"""Paired comparisons with bootstrap intervals."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.evaluate.results import Comparison

Array = NDArray[Any]
RESAMPLES = 2000


def resampled(groups: Sequence[Array], random: np.random.Generator) -> tuple[Array, Array]:
    """[characters, RESAMPLES]: each drawn character's mean difference, and its number of prompts.

    A group has a character's (candidate, baseline) rows, which are resampled too. With few
    characters, resampling them alone would give an interval that is far too narrow.
    """
    means = np.array(
        [random.choice(g[:, 0] - g[:, 1], (RESAMPLES, len(g))).mean(1) for g in groups]
    )
    who = random.integers(len(groups), size=means.shape)
    sizes = np.array([len(group) for group in groups])
    return means[who, random.integers(RESAMPLES, size=means.shape)], sizes[who]


def compare(rows: Iterable[tuple[str, float, float]]) -> Comparison:
    """From (character, candidate, baseline) for each prompt. Every character weighs the same."""
    grouped = defaultdict(list)
    for character, *values in rows:
        grouped[character].append(values)
    groups = [np.array(values) for values in grouped.values()]
    candidate, baseline = np.mean([group.mean(0) for group in groups], 0)
    drawn, _ = resampled(groups, np.random.default_rng(0))
    low, high = np.quantile(drawn.mean(0), [0.025, 0.975])
    return Comparison(
        candidate=candidate,
        baseline=baseline,
        difference=candidate - baseline,
        low=low,
        high=high,
        prompts=sum(map(len, groups)),
    )
