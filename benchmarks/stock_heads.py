"""Refit `rewards/heads.json`, the stock students of manner: `python -m benchmarks.stock_heads`.

They learn from the model-written situations of `data/replies-*.jsonl`. `sense` also learns from
`data/samples.jsonl`, which is what the demo's SFT model said in half of them, and a model that DPO
had ruined, all model-labelled; from half of `data/rivals.jsonl`; and from the example dialogues.
"""

from dataclasses import replace

import torch

from benchmarks import manner
from benchmarks.manner import DATA, lines
from pipelines.core.noise import silence_libraries
from pipelines.core.settings_file import EXAMPLES
from pipelines.curate.selection import spread
from rewards import head_fitting, heads, reader, stock
from rewards.apc import as_statements
from rewards.group import Group, Said
from rewards.head_fitting import Labelled

KINDS = ["good", "terse", "rude", "assistant", "off_topic", "padded", "good2", "flat", "garbled"]
EXAMPLES_EACH = 10
UNIT_TESTED = "hobb-underspan"
STRANGER = 7  # So many rows on is another character's.
# The kinds that count as good, for each student. Any other counts as the fault of its name.
GOOD = {"responsiveness": ("good", "good2", "flat"), "voice": ("good", "good2", "off_topic")}


def group(row, replies):
    history = [Said("character", row["previous"])] * bool(row["previous"])
    statements = as_statements(row["name"], row["profile"])
    return Group(row["name"], statements, row["message"], replies, history)


def groups(rows):
    for number, row in enumerate(rows):
        strange = rows[(number + STRANGER) % len(rows)]["good" if number % 2 else "good2"]
        yield group(row, [*(row[kind] for kind in KINDS), strange])


def sampled(rows):
    """The situations that `sense` learns from, with what each of their replies is."""
    situations = {(row["name"], row["message"]): row for row in rows}
    for own in lines(DATA / "samples.jsonl"):
        row = situations[own["name"], own["message"]]
        replies = [(row[kind], "written") for kind in GOOD["responsiveness"]]
        replies += [(reply, kind) for kind in ("sense", "nonsense") for reply in own[kind]]
        yield group(row, [reply for reply, _ in replies]), [kind for _, kind in replies]
    for row in lines(DATA / "rivals.jsonl")[::2]:  # A bad reply need not be nonsense.
        replies = [row[kind] for kind in ("good", *manner.KINDS)]
        yield manner.group(row, replies), ["written"] * len(replies)
    yield from ((each, ["example"]) for each in examples())


def examples():
    """The small model has the style of the dialogues that it was trained on. That is no fault."""
    for file in sorted(EXAMPLES.glob("*.jsonl")):
        if file.stem == UNIT_TESTED:
            continue
        profile = file.with_suffix(".md").read_text(encoding="utf-8").partition("\n\n")[2]
        rows = lines(file)
        name, chats = rows[0]["character"], [row["messages"] for row in rows]
        turns = [(c, n) for c in chats for n in range(1, len(c)) if c[n]["role"] == "assistant"]
        for chat, n in spread(turns, EXAMPLES_EACH):
            yield Group.after(chat[:n], name, as_statements(name, profile), [chat[n]["content"]])


def fitted(part, features):
    kinds = [*KINDS, "other_character"] * (len(features) // (len(KINDS) + 1))
    labels = [heads.GOOD if kind in GOOD[part] else kind for kind in kinds]
    if part == "responsiveness":
        labels = ["off_topic" if label == "other_character" else label for label in labels]
    start = head_fitting.blank(part, stock.READER, stock.EMBEDDER, features)
    return head_fitting.fitted(start, Labelled(features, labels))


def fitted_sense(like, features, kinds):
    head = head_fitting.blank("sense", stock.READER, stock.EMBEDDER, features)
    head = replace(head, centre=like.centre, scale=like.scale)
    for fault, good in zip(head.faults, ("written", "sense"), strict=True):
        meaning = {"nonsense": fault, good: heads.GOOD, "example": heads.GOOD}
        labels = [meaning.get(kind, kind) for kind in kinds]
        head = head_fitting.fitted(head, Labelled(features, labels))
    return head


if __name__ == "__main__":
    silence_libraries()
    read = reader.shared(stock.READER, stock.EMBEDDER).features
    tables = [lines(file) for file in sorted(DATA.glob("replies-*.jsonl"))]
    found = torch.cat([read(each) for rows in tables for each in groups(rows)])
    by_part = {part: fitted(part, found) for part in GOOD}
    situations, kinds = zip(*sampled(row for rows in tables for row in rows), strict=True)
    found = torch.cat(list(map(read, situations)))
    by_part["sense"] = fitted_sense(by_part["voice"], found, [k for own in kinds for k in own])
    heads.save(by_part, stock.HEADS)
