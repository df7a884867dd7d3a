"""How a character is put before a model, the same way in generation, training and chat.

A long profile is cut by a frozen retriever, not by the distilled relevance model, so that
refitting never changes a prompt that has been paid for.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from pipelines import settings
from pipelines.records import Character, DilemmaAnswer, Message, Turn
from pipelines.sentences import sentences

BATCH_SIZE = 64


@lru_cache(maxsize=1)
def _embedder(name: str) -> tuple[Any, Any]:
    return AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name, dtype=torch.float32)


@torch.no_grad()
def _vectors(retriever: str, texts: Sequence[str]) -> Tensor:
    tokenizer, model = _embedder(retriever)
    vectors = []
    for start in range(0, len(texts), BATCH_SIZE):
        batch = tokenizer(
            list(texts[start : start + BATCH_SIZE]),
            padding=True,
            truncation=True,
            return_tensors="pt",
        )
        vectors.append((model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(vectors))


_embed = lru_cache(maxsize=256)(_vectors)


def likeness(retriever: str, query: str, texts: Sequence[str]) -> dict[str, float]:
    """How close in meaning each of very many texts is."""
    ordered, wanted = sorted(set(texts), key=lambda t: (len(t), t)), _embed(retriever, (query,))[0]
    found: dict[str, float] = {}
    for batch in (ordered[i : i + BATCH_SIZE] for i in range(0, len(ordered), BATCH_SIZE)):
        found.update(zip(batch, (_vectors(retriever, batch) @ wanted).tolist(), strict=True))
    return found


@lru_cache(maxsize=256)
def _sentences(profile: str) -> tuple[str, ...]:
    return tuple(sentences(profile))


def nearest(retriever: str, query: str, texts: Sequence[str]) -> list[int]:
    """The indices of `texts`, the closest in meaning first."""
    if not texts:
        return []
    similarity = _embed(retriever, tuple(texts)) @ _embed(retriever, (query,))[0]
    return similarity.argsort(descending=True, stable=True).tolist()


def profile_for(character: Character, query: str, options: settings.Persona) -> str:
    """The whole profile if it fits; else its first sentence and those nearest the query."""
    if len(character.profile) <= options.max_chars:
        return character.profile
    parts = _sentences(character.profile)
    kept, room = {0}, options.max_chars - len(parts[0])
    for index in nearest(options.retriever, query, parts):
        if index not in kept and len(parts[index]) < room:
            kept.add(index)
            room -= len(parts[index]) + 1
    return " ".join(parts[index] for index in sorted(kept))[: options.max_chars]


def expanded(character: Character, answer: DilemmaAnswer) -> Character:
    """The character as the dilemma's writer knew them."""
    return character.model_copy(update={"profile": answer.expanded_profile or character.profile})


def as_messages(turns: Sequence[Turn]) -> list[Message]:
    return [
        Message(role="user" if turn.speaker == "user" else "assistant", content=turn.text)
        for turn in turns
    ]


def last_query(turns: Sequence[Turn]) -> str:
    return next((turn.text for turn in reversed(turns) if turn.speaker == "user"), "")


def chat(character: Character, turns: Sequence[Turn], options: settings.Persona) -> list[Message]:
    """The character as a system message, then the turns."""
    system = f"You are {character.name}. {profile_for(character, last_query(turns), options)}"
    return [Message(role="system", content=system), *as_messages(turns)]


def asked(character: Character, query: str, options: settings.Persona) -> list[Message]:
    return chat(character, [Turn(speaker="user", text=query)], options)


def plain(messages: Sequence[Message]) -> list[dict[str, str]]:
    """Messages as the renderer takes them."""
    return [message.model_dump() for message in messages]
