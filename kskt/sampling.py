"""Batched, cached generation of the character's next turn."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from kskt.chat import Renderer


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
    advance: Callable[[int], None] = lambda _: None,
) -> list[list[list[int]]]:
    """`count` completions for each prompt, each with its terminator unless it was cut off.

    A prompt is read once, however many completions follow it.
    """
    end = renderer.terminator
    config = generation_config(renderer, max_new_tokens, temperature)
    order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    found: list[list[list[int]]] = [[] for _ in prompts]
    size = max(batch_size // count, 1)
    for batch in (order[i : i + size] for i in range(0, len(order), size)):
        width = len(prompts[batch[-1]])
        gaps = [width - len(prompts[i]) for i in batch]
        rows = [[end] * gap + prompts[i] for i, gap in zip(batch, gaps, strict=True)]
        ids = torch.tensor(rows, device=model.device)
        mask = (torch.arange(width) >= torch.tensor(gaps)[:, None]).long().to(model.device)
        cache = model.base_model(
            input_ids=ids[:, :-1],
            attention_mask=mask[:, :-1],
            position_ids=(mask.cumsum(1) - 1).clamp_min(0)[:, :-1],
            use_cache=True,
        ).cache
        cache.batch_repeat_interleave(count)
        output = model.generate(
            input_ids=ids.repeat_interleave(count, 0),
            attention_mask=mask.repeat_interleave(count, 0),
            cache=cache,
            generation_config=config,
        )
        for row, tokens in enumerate(output[:, width:].tolist()):
            length = tokens.index(end) + 1 if end in tokens else len(tokens)
            found[batch[row // count]].append(tokens[:length])
        advance(len(batch))
    return found
