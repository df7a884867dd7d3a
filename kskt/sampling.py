"""Batched, cached generation of the character's next turn."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from kskt.chat import Renderer
from kskt.precision import packed_weights
from kskt.training.sharding import whole_weights


def generation_config(
    renderer: Renderer, max_new_tokens: int, temperature: float
) -> GenerationConfig:
    """Plain sampling, or greedy at temperature 0, whatever the backbone's own defaults are."""
    sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
    return GenerationConfig(
        max_new_tokens=max_new_tokens,
        do_sample=bool(temperature),
        repetition_penalty=1.0,
        eos_token_id=renderer.terminator,
        pad_token_id=renderer.terminator,
        **sampling,
    )


@torch.no_grad()
def sample(
    model: Any,
    renderer: Renderer,
    prompts: Sequence[list[int]],
    *,
    max_new_tokens: int,
    temperature: float,
    count: int = 1,
    batch_size: int = 32,
    seeds: Sequence[int] | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> list[list[list[int]]]:
    """`count` completions for each prompt, each with its terminator unless it was cut off.

    A prompt is read once, however many completions follow it, and so is a profile that several
    prompts of a batch open with. A prompt's completions depend on its seed, and not on its batch.
    """
    seeds = torch.randint(2**62, (len(prompts),)).tolist() if seeds is None else seeds
    families = sorted(_families(prompts), key=lambda family: len(prompts[family[0]]))
    order = [number for family in families for number in family]
    found: list[list[list[int]]] = [[] for _ in prompts]
    size = max(batch_size // count, 1)
    with whole_weights(model), packed_weights(model):
        for batch in (order[i : i + size] for i in range(0, len(order), size)):
            generators = (torch.Generator().manual_seed(seeds[i]) for i in batch)
            draws = torch.cat([torch.rand(count, max_new_tokens, generator=g) for g in generators])
            asked = [prompts[i] for i in batch]
            written = _complete(model, asked, draws, renderer.terminator, temperature)
            for row, tokens in enumerate(written):
                found[batch[row // count]].append(tokens)
            advance(len(batch))
    return found


def _common(prompts: Sequence[list[int]]) -> int:
    """How many tokens they all open with. Each keeps one of its own."""
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    return len(list(takewhile(lambda column: len(set(column)) == 1, columns)))


def _families(prompts: Sequence[list[int]]) -> list[list[int]]:
    """The prompts' numbers, in groups that have at least their first half in common."""
    families: list[list[int]] = []
    for number in sorted(range(len(prompts)), key=prompts.__getitem__):
        pair = [prompts[families[-1][0]], prompts[number]] if families else []
        if pair and 2 * _common(pair) >= max(map(len, pair)):
            families[-1].append(number)
        else:
            families.append([number])
    return families


def _read(model: Any, prompts: list[list[int]]) -> tuple[Tensor, Tensor, Any]:
    """Each prompt's last state, its attention mask, and the cache.

    A family's opening is padded on the left and each prompt's end on the right, so that no padding
    falls inside a role header.
    """

    def padded(rows: list[list[int]], side: str) -> tuple[Tensor, Tensor]:
        ids = pad_sequence(list(map(torch.tensor, rows)), True, -1, side).to(model.device)
        return ids.clamp_min(0), (ids >= 0).long()

    def forward(ids: Tensor, mask: Tensor, cache: Any) -> Any:
        positions = (mask.cumsum(1) - 1).clamp_min(0)[:, -ids.shape[1] :]
        return model.base_model(ids, mask, position_ids=positions, cache=cache, use_cache=True)

    families = _families(prompts)
    members = [[prompts[number] for number in family] for family in families]
    width = max(max(map(len, group)) - _common(group) for group in members)
    openings = [group[0][: max(max(map(len, group)) - width, 1)] for group in members]
    family_of = {number: index for index, family in enumerate(families) for number in family}
    index = [family_of[number] for number in range(len(prompts))]

    ids, mask = padded(openings, "left")
    cache = forward(ids, mask, None).cache
    cache.batch_select_indices(torch.tensor(index, device=model.device))
    ids, real = padded(
        [p[len(openings[i]) :] for p, i in zip(prompts, index, strict=True)], "right"
    )
    mask = torch.cat([mask[index], real], 1)
    hidden = forward(ids, mask, cache).last_hidden_state
    return hidden[torch.arange(len(prompts)), real.sum(1) - 1], mask, cache


def _complete(
    model: Any, prompts: list[list[int]], draws: Tensor, end: int, temperature: float
) -> list[list[int]]:
    """`draws` has a random number for each token that may be written, and a row for each reply.

    Unlike `generate()`, it takes a finished row out of the batch.
    """
    count, limit, draws = len(draws) // len(prompts), draws.shape[1], draws.to(model.device)
    hidden, mask, cache = _read(model, prompts)
    cache.batch_repeat_interleave(count)
    hidden, mask = hidden.repeat_interleave(count, 0), mask.repeat_interleave(count, 0)
    written: list[list[int]] = [[] for _ in mask]
    live = written
    while True:
        tokens = _choose(model.lm_head(hidden).float(), temperature, draws[:, len(live[0])])
        for row, token in zip(live, tokens.tolist(), strict=True):
            row.append(token)
        going = [i for i, row in enumerate(live) if row[-1] != end and len(row) < limit]
        if not going:
            return written
        if len(going) < len(live):
            cache.batch_select_indices(torch.tensor(going, device=model.device))
            live, tokens, mask = [live[i] for i in going], tokens[going], mask[going]
            draws = draws[going]
        positions, mask = mask.sum(1, keepdim=True), F.pad(mask, (0, 1), value=1)
        hidden = model.base_model(
            input_ids=tokens[:, None], attention_mask=mask, position_ids=positions, cache=cache
        ).last_hidden_state[:, -1]


def _choose(logits: Tensor, temperature: float, draws: Tensor) -> Tensor:
    if not temperature:
        return logits.argmax(-1)
    # One random number a row. `multinomial` draws one for each word of the vocabulary.
    below = (logits / temperature).softmax(-1).cumsum(-1, dtype=torch.float64)
    return torch.searchsorted(below, draws[:, None] * below[:, -1:], right=True)[:, 0]
