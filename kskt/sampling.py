"""Rollouts: the character's next turn, for many prompts at once."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from kskt import static_decoding
from kskt.chat import Renderer
from kskt.decoding import Decoder, reply_writer
from kskt.model.families import FAMILIES
from kskt.padded_batch import PaddedBatch
from kskt.precision import packed_weights
from kskt.prefixes import Prefixes
from kskt.ragged_batch import RaggedBatch, Row
from kskt.sampler import Sampler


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
    prefixes: Prefixes | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> list[list[list[int]]]:
    """`count` completions for each prompt, each with its terminator unless it was cut off.

    Prompts are batched in sorted order, so that those which share a prefix are read together.
    A prompt's completions depend on its seed, and not on its batch.
    """
    seeds = torch.randint(2**62, (len(prompts),)).tolist() if seeds is None else seeds
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    groups: list[list[list[int]]] = [[] for _ in prompts]
    size = max(batch_size // count, 1)
    decode = static_decoding.completions if static_decoding.suits(model) else _completions
    with packed_weights(model):
        for batch in (order[i : i + size] for i in range(0, len(order), size)):
            rows = [number for number in batch for _ in range(count)]
            generators = [
                random
                for number in batch
                for random in islice(_generators(seeds[number], max_new_tokens), count)
            ]
            written = decode(
                *(model, [prompts[number] for number in rows], generators),
                end=renderer.terminator,
                limit=max_new_tokens,
                temperature=temperature,
                prefixes=prefixes,
            )
            for number, completion in zip(rows, written, strict=True):
                groups[number].append(completion)
            advance(len(batch))
    return groups


def _completions(
    model: Any,
    prompts: list[list[int]],
    generators: Sequence[torch.Generator],
    *,
    end: int,
    limit: int,
    temperature: float,
    prefixes: Prefixes | None = None,
) -> list[list[int]]:
    """A row leaves the batch as soon as it has ended, which saves a CPU its work.

    A padded batch then copies every other row's cache, so it is only for models that need it.
    """
    ragged, sampler = RaggedBatch(model), Sampler(temperature)
    if ragged.by_token and model.config.get_text_config().model_type in FAMILIES:
        _read(ragged, prompts, prefixes or Prefixes(max(map(len, prompts)), evicts=True))
        decoder, prompts = Decoder(ragged), [prompt[-1:] for prompt in prompts]
    else:
        decoder = Decoder(PaddedBatch(model, prefixes))
    written: list[list[int]] = [[] for _ in prompts]
    for prompt, own, random in zip(prompts, written, generators, strict=True):
        decoder.add(
            reply_writer(prompt, own.append, end=end, limit=limit, sampler=sampler, random=random)
        )
    while decoder:
        decoder.step()
    return written


def _read(batch: RaggedBatch, prompts: list[list[int]], prefixes: Prefixes) -> None:
    """Each prompt joins, read up to its last token. What it shares with another is read once."""
    for prompt in prompts:
        known, cache = prefixes.longest(prompt)
        row = Row(prompt[:known], cache)
        if unread := prompt[known:-1]:
            batch.read(row, unread)
            prefixes.keep(row.ids, row.cache)
        batch.join(row)


def _generators(seed: int, draws: int) -> Iterator[torch.Generator]:
    """One for each completion of a prompt: the next `draws` numbers of the seed's stream."""
    stream = torch.Generator().manual_seed(seed)
    while True:
        yield stream.clone_state()
        torch.rand(draws, generator=stream)
