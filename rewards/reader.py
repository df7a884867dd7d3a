"""What two frozen models make of a reply, as the numbers that the students of manner read.

A small language model reads each reply three times: after the character's last line, after that
and the user's message, and after that line with the profile. What the message adds to the reply's
likelihood shows whether it is an answer, and what the profile adds shows whose it is.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from kskt.model.modeling import tree_inputs
from kskt.model.tree import Tree
from kskt.precision import for_inference
from rewards import embedder as embedders
from rewards import text
from rewards.group import Group

LINE_CHARS, PROFILE_CHARS = 300, 500
REPLY_TOKENS = 192  # Of a longer reply, the start and the end are read.
OPENING = 8  # Tokens. An answer is most like its question at the start.
OWN_LINES, STATEMENTS = 3, 24
MEASURES = 22
DEPTH = 2 / 3  # The last layers are about the next token, and the middle ones about meaning.


class Reader:
    def __init__(self, model: str, embedder: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(model)
        self._model: Any = AutoModelForCausalLM.from_pretrained(model, trust_remote_code=False)
        for_inference(self._model.float())
        self._embedder = embedders.shared(embedder)

    @torch.no_grad()
    def features(self, group: Group) -> Tensor:
        """[replies, features]: `MEASURES` single numbers, and then the hidden states."""
        own = [
            f"{group.name}: {t.text[-LINE_CHARS:]}\n" for t in group.history if t.speaker != "user"
        ]
        last, cue = "".join(own[-1:]), f"{group.name}:"
        profile = " ".join(group.statements)[:PROFILE_CHARS]
        replies = [self._reply_tokens(reply) for reply in group.replies]
        alone, _ = self._read(f"A scene.\n{last}{cue}", replies)
        asked, states = self._read(
            f"A scene.\n{last}User: {group.query[-LINE_CHARS:]}\n{cue}", replies
        )
        known, _ = self._read(f"{profile}\nA scene.\n{''.join(own[-OWN_LINES:])}{cue}", replies)
        measures = [
            _likelihoods(*read) + self._wording(group, reply)
            for reply, *read in zip(group.replies, alone, asked, known, strict=True)
        ]
        return torch.cat([torch.tensor(measures), states], 1)

    def nearest_fact(self, group: Group) -> list[float]:
        """For each reply, the highest cosine between one of its sentences and a statement."""
        own = (text.pieces(reply) or [""] for reply in group.replies)
        return [float(self._embedder.likeness(parts, _facts(group)).max()) for parts in own]

    def _tokens(self, words: str) -> list[int]:
        encoded = self._tokenizer(words, add_special_tokens=False, split_special_tokens=True)
        return list(encoded.input_ids)

    def _reply_tokens(self, reply: str) -> list[int]:
        tokens, half = self._tokens(f" {' '.join(reply.split())}\n"), REPLY_TOKENS // 2
        return tokens[:half] + tokens[max(half, len(tokens) - half) :]

    def _read(self, before: str, replies: list[list[int]]) -> tuple[list[Tensor], Tensor]:
        """For each reply, its tokens' log-probabilities, and its mean and last hidden states."""
        prefix = self._tokens(before)
        tree = Tree.of([prefix + reply for reply in replies], self._model.device)
        inputs = tree_inputs(self._model, tree)
        output = self._model.model(**inputs, use_cache=False, output_hidden_states=True)
        hidden = output.hidden_states[round(DEPTH * (len(output.hidden_states) - 1))][0].float()
        hidden, logprobs, states = F.layer_norm(hidden, hidden.shape[1:]), [], []
        for path, reply in zip(tree.paths, replies, strict=True):
            at = path[len(prefix) - 1 : len(prefix) + len(reply)]
            logits = self._model.lm_head(output.last_hidden_state[0, at[:-1]]).float()
            logprobs.append(-F.cross_entropy(logits, tree.ids[0, at[1:]], reduction="none").cpu())
            states.append(torch.cat([hidden[at[1:]].mean(0), hidden[at[-1]]]))
        return logprobs, torch.stack(states).cpu()

    def _wording(self, group: Group, reply: str) -> list[float]:
        parts = text.pieces(reply) or [""]
        asked = self._embedder.likeness([group.query], [reply, *parts])[0]
        again = self._embedder.likeness(parts, parts).fill_diagonal_(0)
        known = self._embedder.likeness([reply, group.query], _facts(group)).amax(1)
        return [
            *map(float, (asked[0], asked[1], asked[1:].max(), asked[1:].min(), again.max())),
            *map(float, (known[0], (known[0] - known[1]).relu())),
            math.log1p(len(text.words(reply))),
            text.repetition(reply),
            text.copied(reply, group.query, 2),
        ]


def _facts(group: Group) -> list[str]:
    return [fact.replace(group.name, "") for fact in group.statements[:STATEMENTS]] or [""]


def _likelihoods(alone: Tensor, asked: Tensor, known: Tensor) -> list[float]:
    found = [alone.mean(), asked.mean()]
    for gain in (asked - alone, known - alone):
        found += [gain.mean(), gain.sum().asinh(), gain[:OPENING].mean(), gain.max()]
        found.append(gain.clamp(-1, 1).mean())
    return [float(value) for value in found]


@lru_cache(maxsize=1)
def shared(model: str, embedder: str) -> Reader:
    return Reader(model, embedder)
