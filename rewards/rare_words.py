"""Finds a statement by a name, date or place that it shares with a reply, which embedders blur."""

import math
from collections import defaultdict
from functools import lru_cache

import torch
from torch import Tensor

from rewards.text import words


@lru_cache(maxsize=64)
def _holders(statements: tuple[str, ...]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for index, statement in enumerate(statements):
        for word in set(words(statement)):
            found[word].append(index)
    return dict(found)


def shared(statements: tuple[str, ...], reply: str) -> Tensor:
    """[statements]: the sum of the inverse document frequencies of the words in common."""
    holders, total = _holders(statements), torch.zeros(len(statements))
    for word in sorted(holders.keys() & words(reply)):
        total[holders[word]] += math.log(len(statements) / len(holders[word]))
    return total
