"""Log-probabilities of the trained tokens of examples."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from kskt.chat import Example
from kskt.model.auxiliary_losses import Auxiliary
from kskt.model.modeling import KSKTForCausalLM
from kskt.model.tree import Tree, common
from kskt.precision import autocast
from kskt.training import sharding, workers

T = TypeVar("T")
LOGITS_CHUNK = 1024
IDLE = Example([0, 0], [False, True])


def micro_batches(
    model: Any, rows: Sequence[T], examples: Callable[[T], Sequence[Example]], tokens: int
) -> list[list[T]]:
    """Runs of like rows within a budget of tokens, where a shared opening counts once.

    A longer row goes alone. Workers that share a sharded model must take every pass together, so
    one with fewer batches than another gets empty ones too.
    """
    batches: list[list[T]] = []
    used, last = 0, list[int]()
    for row in sorted(rows, key=lambda row: examples(row)[0].ids):
        own = [example.ids for example in examples(row)]
        alone = sum(len(b) - common(a, b) for a, b in pairwise([[], *own]))
        used += alone - common(last, own[0])
        if not batches or used > tokens:
            batches.append([])
            used = alone
        batches[-1].append(row)
        last = own[-1]
    most = workers.most(len(batches), model.device) if sharding.is_sharded(model) else 0
    return batches + [[] for _ in range(int(most) - len(batches))]


def token_logprobs(
    model: Any, examples: Sequence[Example], *, temperature: float = 1.0, auxiliary: bool = False
) -> tuple[tuple[Tensor, ...], Auxiliary | None]:
    """For each example, log p of its trained tokens; and on request KSKT's auxiliary losses.

    An opening that neighbouring examples share is computed once. Logits are made only where there
    is a label, in chunks.
    """
    tree = Tree.of([example.ids for example in examples], model.device)
    if isinstance(model, KSKTForCausalLM):
        inputs = {"tree": tree, "output_auxiliary": auxiliary}
    else:
        inputs = {"attention_mask": tree.mask, "position_ids": tree.positions, "use_cache": False}
    output = model.model(input_ids=tree.ids, **inputs)
    trained = [torch.tensor(example.trained) for example in examples]
    at = torch.nn.utils.rnn.pad_sequence(trained, True).to(model.device)[:, 1:]
    hidden = output.last_hidden_state[0, tree.paths[:, :-1][at]]
    labels = tree.ids[0, tree.paths[:, 1:][at]]

    def score(hidden: Tensor, labels: Tensor) -> Tensor:
        logits = model.lm_head(hidden).float()
        logits = logits if temperature == 1 else logits / temperature
        return -F.cross_entropy(logits, labels, reduction="none")

    if len(labels) <= LOGITS_CHUNK:
        values = score(hidden, labels)
    else:
        chunks = zip(hidden.split(LOGITS_CHUNK), labels.split(LOGITS_CHUNK), strict=True)
        values = torch.cat([checkpoint(score, *chunk, use_reentrant=False) for chunk in chunks])
    return values.split([sum(e.trained) for e in examples]), output.get("auxiliary")


class Passes:
    """Forward passes in one precision."""

    def __init__(self, dtype: torch.dtype = torch.float32, temperature: float = 1.0) -> None:
        self._dtype, self._temperature = dtype, temperature

    def learning(
        self, model: Any, examples: Sequence[Example]
    ) -> tuple[tuple[Tensor, ...], Auxiliary | None]:
        with autocast(model.device, self._dtype):
            return token_logprobs(model, examples, temperature=self._temperature, auxiliary=True)

    @torch.no_grad()
    def frozen(self, model: Any, examples: Sequence[Example]) -> tuple[Tensor, ...]:
        with autocast(model.device, self._dtype):
            return token_logprobs(model, examples or [IDLE], temperature=self._temperature)[0]

    def idle(self, model: Any) -> None:
        """Keep step with the other workers, and add nothing to the gradient."""
        (logprobs,), auxiliary = self.learning(model, [IDLE])
        others = auxiliary.losses.values() if auxiliary else ()
        (0 * torch.cat([logprobs, *others]).sum()).backward()
