"""The options that every command takes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pipelines.settings import Settings
    from pipelines.settings_file import Call

Profile = Annotated[str | None, typer.Option(help="A profile of dagster.toml.")]
WorkspaceDir = Annotated[
    Path | None, typer.Option("--workspace", metavar="DIR", help="Where results are kept.")
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting. Repeatable."),
]
Characters = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="Read these instead of sources.paths. Repeatable."),
]
Select = Annotated[
    list[str] | None,
    typer.Option(metavar="ASSET", help="Only this asset and what it needs. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]


def resolve(
    profile: str | None,
    workspace: Path | None,
    assignments: list[str] | None,
    characters: list[str] | None = None,
) -> tuple["Call", "Settings"]:
    from pipelines.settings_file import Call, load

    call = Call(
        folder=Path.cwd(),
        profile=profile,
        workspace=workspace,
        assignments=assignments or [],
        characters=characters or [],
    )
    return call, load(call)
