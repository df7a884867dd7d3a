"""Find users' files and read them into one set of characters and dialogues."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pipelines.errors import UsageError
from pipelines.records import Character, Dialogue, Rejection, Turn, digest
from pipelines.settings import Settings
from pipelines.workspace import files_digest


@dataclass
class Collection:
    characters: list[Character] = field(default_factory=list)
    dialogues: list[Dialogue] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)


def _files(settings: Settings) -> Iterator[Path]:
    for given in settings.sources.paths:
        path = settings.root / given
        if not path.exists():
            raise UsageError(f"{path} does not exist. Check --characters or sources.paths.")
        yield from sorted(f for f in path.rglob("*") if f.is_file()) if path.is_dir() else [path]


def fingerprint(settings: Settings) -> str:
    """Changes whenever `read` could give another result."""
    return files_digest(_files(settings))


def read(settings: Settings) -> Collection:
    found = Collection()
    files = list(_files(settings))
    for file in files:
        if file.suffix in (".md", ".txt"):
            text = file.read_text(encoding="utf-8-sig").strip()
            first, _, rest = text.partition("\n")
            name = file.stem.removeprefix("wiki_")
            if first.startswith(("Name:", "# ")):
                name, text = first.removeprefix("Name:").strip("# ."), rest.strip()
            found.characters.append(
                Character(id=digest(name, text), name=name, profile=text, source=file.name)
            )
    ids = {character.name: character.id for character in found.characters}
    for file in files:
        if file.suffix == ".jsonl":
            for number, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
                row = json.loads(line)
                turns = [
                    Turn(speaker="user" if m["role"] == "user" else "character", text=m["content"])
                    for m in row["messages"]
                ]
                found.dialogues.append(
                    Dialogue(
                        id=digest(row),
                        character_id=ids[row["character"]],
                        turns=turns,
                        source=f"{file.name}:{number}",
                    )
                )
    found.characters.sort(key=lambda character: character.id)
    found.dialogues.sort(key=lambda dialogue: dialogue.id)
    return found
