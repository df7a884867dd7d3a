"""Paired comparisons with bootstrap intervals."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from pipelines.evaluate.results import Comparison

RESAMPLES = 2000


def compare(rows: Iterable[tuple[str, float, float]]) -> Comparison:
    """From (character, candidate, baseline) for each prompt. Every character weighs the same.

    The 95% interval resamples characters, then the prompts of each. With few characters,
    resampling them alone would give an interval that is far too narrow.
    """
    grouped = defaultdict(list)
    for character, *values in rows:
        grouped[character].append(values)
    groups = [np.array(values) for values in grouped.values()]
    candidate, baseline = np.mean([group.mean(0) for group in groups], 0)
    random = np.random.default_rng(0)
    # [characters, RESAMPLES]: each character's mean difference, over its resampled prompts
    means = np.array(
        [random.choice(g[:, 0] - g[:, 1], (RESAMPLES, len(g))).mean(1) for g in groups]
    )
    drawn = means[
        random.integers(len(groups), size=means.shape), random.integers(RESAMPLES, size=means.shape)
    ]
    low, high = np.quantile(drawn.mean(0), [0.025, 0.975])
    return Comparison(
        candidate=candidate,
        baseline=baseline,
        difference=candidate - baseline,
        low=low,
        high=high,
        prompts=sum(map(len, groups)),
    )
