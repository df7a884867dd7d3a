"""`kskt chat`"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipelines.cli.options import Profile, Set, WorkspaceDir, resolve
from pipelines.errors import UsageError

if TYPE_CHECKING:
    from pipelines.records import Character
    from pipelines.settings import Settings


def chat(
    character: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Whom to play. By default, a test character."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="candidate, released, a folder or a Hub name. By default, the latest candidate."
        ),
    ] = None,
    think: Annotated[bool, typer.Option("--think", help="Reason in three steps first.")] = False,
    inspect: Annotated[
        bool, typer.Option("--inspect", help="Mark the reply with what the KSKT parts did.")
    ] = False,
    temperature: Annotated[float, typer.Option(min=0, help="0 is greedy.")] = 0.5,
    profile: Profile = None,
    workspace: WorkspaceDir = None,
    assignments: Set = None,
) -> None:
    """Talk to a model, a line at a time. Ctrl-D ends the chat."""
    from pipelines.operate.releases import model_named
    from pipelines.workspace import Workspace

    _, settings = resolve(profile, workspace, assignments)
    source = model_named(Workspace(settings.workspace), model or "candidate")
    played = _character(character, settings)

    from pipelines.cli.conversation import Conversation

    conversation = Conversation(source, played, settings, temperature, think=think, inspect=inspect)
    print(f"Talking to {played.name}, played by {source}. Ctrl-D ends the chat.", file=sys.stderr)
    for message in _messages():
        conversation.answer(message)


def _messages() -> Iterator[str]:
    try:
        while True:
            if message := input("You: " if sys.stdin.isatty() else "").strip():
                yield message
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)


def _character(wanted: str | None, settings: "Settings") -> "Character":
    from pipelines import tables
    from pipelines.records import Character, Split
    from pipelines.settings_file import suggestion
    from pipelines.sources.read import read
    from pipelines.workspace import Workspace

    store = Workspace(settings.workspace)
    if wanted and Path(wanted).is_file():
        sources = settings.sources.model_copy(update={"paths": [str(Path(wanted).resolve())]})
        found = read(settings.model_copy(update={"sources": sources}))
        if not found.characters:
            reason = found.rejected[0].reason if found.rejected else "it holds no character"
            raise UsageError(f"Cannot use {wanted}: {reason}")
        return found.characters[0]

    table, splits = store.current("characters"), store.current("splits")
    cast = tables.read(store.path(table), Character) if table else read(settings).characters
    if wanted:
        matches = [
            c for c in cast if wanted.casefold() in (c.name.casefold(), *c.name.casefold().split())
        ]
    else:
        rows = tables.read(store.path(splits), Split) if splits else []
        unseen = {row.character_id for row in rows if row.split == "test"}
        matches = [c for c in cast if c.id in unseen] or cast
    if not matches:
        hint = suggestion(wanted or "", [c.name for c in cast[:50]])
        raise UsageError(f"No character or file is called '{wanted}'. {hint}")
    return matches[0]
