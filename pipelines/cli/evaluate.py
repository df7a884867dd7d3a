"""`kskt eval`"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from pipelines.cli.options import Characters, Json, Profile, Set, WorkspaceDir, resolve
from pipelines.core.errors import UsageError

if TYPE_CHECKING:
    from pipelines.core.settings import Settings
    from pipelines.evaluate.results import Comparison

MODEL = "candidate, released, a folder, a Hub name, or an endpoint as URL#MODEL."


def evaluate(
    model: Annotated[str, typer.Option(help=MODEL)] = "candidate",
    against: Annotated[str | None, typer.Option(help="The same. By default, the backbone.")] = None,
    characters: Characters = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A metric or suite. Repeatable. By default, all."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the HTML report.")
    ] = None,
    benchmark: Annotated[
        str | None,
        typer.Option(
            metavar="NAME=PATH", help="characterbench, charactereval, rolebench, coser or sotopia."
        ),
    ] = None,
    replies: Annotated[
        Path, typer.Option(metavar="DIR", help="Where a benchmark's replies are written.")
    ] = Path("replies"),
    as_json: Json = False,
    profile: Profile = None,
    workspace: WorkspaceDir = None,
    assignments: Set = None,
) -> None:
    """Compare two models on the same prompts, with 95% intervals."""
    from pipelines.core.settings import Suite
    from pipelines.core.settings_file import suggestion
    from pipelines.core.workspace import Workspace, write_text
    from pipelines.evaluate.results import CONTROLS, METRICS, SET_AGAINST_CONTROLS, SUITE_OF
    from pipelines.release.releases import model_named

    if benchmark and (characters or metrics or report):
        raise UsageError("A benchmark takes none of --characters, --metrics and --report.")
    if report:
        _check_writable(report)
    known = SUITE_OF | {suite: suite for suite in get_args(Suite)}
    for name in sorted(set(metrics or []) - known.keys()):
        raise UsageError(f"Unknown metric '{name}'. {suggestion(name, known)}")
    suites = sorted({known[name] for name in metrics or known} - {"faithfulness"})
    chosen = [*(assignments or []), f"evaluation.suites={json.dumps(suites)}"]
    chosen.append("evaluation.brief=false")  # That keeps what the gate reads, and here is no gate.
    _, settings = resolve(profile, workspace, chosen, characters)
    names = (
        model_named(Workspace(settings.workspace), m)
        for m in (model, against or settings.model.backbone)
    )
    one, other = (str(Path(name).resolve()) if Path(name).is_dir() else name for name in names)

    if benchmark:
        _benchmark(settings, benchmark, (one, other), replies, as_json)
        return

    from pipelines.release import report as reports
    from pipelines.run import standalone

    found = standalone.compared(settings, one, other, own_cast=bool(characters))
    if report:
        write_text(report, reports.render(found))
    test = found.splits["test"]
    if as_json:
        print(json.dumps(test.model_dump() | found.model_dump(exclude={"exchanges"})))
    else:
        print(found.verdict)
        show({METRICS[name]: metric for name, metric in test.metrics.items()})
        for control, beside in test.controls.items():
            print(f"\n{CONTROLS[control]}, as the baseline:", end="")
            show({METRICS[name]: m for name, m in beside.items() if name in SET_AGAINST_CONTROLS})
        for player in ("baseline", "candidate"):
            for words, share in list(found.formulas.get(player, {}).items())[:1]:
                print(f'{share:.0%} of the {player}\'s replies go "{words}".')
    for caveat in found.caveats:
        print(caveat, file=sys.stderr)


def _check_writable(file: Path) -> None:
    nearest = next(folder for folder in file.absolute().parents if folder.exists())
    if file.is_dir():
        raise UsageError(f"--report {file} is a folder. Name a file.")
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"Cannot write --report {file}: {error.strerror}.") from None


def _benchmark(
    settings: "Settings", wanted: str, models: tuple[str, str], out: Path, as_json: bool
) -> None:
    from pipelines.run import standalone

    found = standalone.benchmark(settings, wanted, *models, out)
    if as_json:
        print(found.model_dump_json())
        return
    show(found.metrics)
    judged = f"Judged by {found.judge}, so these are not the published figures' kind."
    print(f"\n{judged if found.judge else 'Judged metrics need teacher.base_url.'}")
    print(*(c.complaint(k) for k, c in found.judge_checks.items() if not c.usable), sep="\n")
    print("Replies cut off:", ", ".join(f"{n} of the {side}" for side, n in found.cut_off.items()))
    print(f"{sum(found.missing.values())} judgements are missing. The replies are in {out}.")


def show(metrics: dict[str, "Comparison"]) -> None:
    from pipelines.cli import summary

    headings = ("Metric", "Prompts", "Baseline", "Candidate", "Difference [95%]")
    table = summary.table(*headings, right=range(1, 5))
    for name, m in metrics.items():
        table.add_row(name, str(m.prompts), f"{m.baseline:.2f}", f"{m.candidate:.2f}", m.summary)
    summary.output().print("", table)
