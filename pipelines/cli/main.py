"""The entry point. Commands import their work late, so that `--help` answers at once."""

import sys

import typer

from pipelines.cli import export, inspect
from pipelines.errors import RunError

app = typer.Typer(
    help="Turn a folder of characters into a role-play model, with evidence that it works.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(inspect.inspect)
app.command()(export.export)


def main() -> None:
    try:
        app()
    except RunError as error:
        print(f"kskt: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
