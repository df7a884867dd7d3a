"""Building tables in a scratch workspace: to estimate a run, or to try one on a few characters.

The real functions run, so neither can drift from what a run does. Only the teacher's cache is
shared with the real workspace.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from pipelines import progress
from pipelines.graph import Stage, with_upstream
from pipelines.records import Rejection, Split
from pipelines.runner import Runner
from pipelines.settings import Settings
from pipelines.tables import read
from pipelines.teacher.budget import Usage
from pipelines.teacher.client import Teacher
from pipelines.teacher.estimate import Estimator
from pipelines.workspace import QUARANTINE, Workspace

SOURCES = {"characters": "id", "dialogues": "character_id", "splits": "character_id"}


@contextmanager
def scratch(settings: Settings, kind: type[Teacher]) -> Iterator[Runner]:
    real = Workspace(settings.workspace)
    with TemporaryDirectory(prefix="kskt-") as folder:
        other = Workspace(Path(folder))
        if real.split_ledger.exists():
            shutil.copy(real.split_ledger, other.split_ledger)
        cache = real.teacher_cache if real.marker.exists() else other.teacher_cache
        yield Runner(settings, other, kind(settings, cache, progress.track))


def estimate(settings: Settings, stale: Sequence[Stage]) -> dict[str, Usage]:
    """What each of the stale assets that the teacher writes would use."""
    real, found = Workspace(settings.workspace), {}
    if not (written := [stage.name for stage in stale if stage.uses_teacher and stage.record]):
        return {}
    with scratch(settings, Estimator) as runner:
        for stage in with_upstream(written):
            if manifest := real.current(stage.name):
                shutil.copytree(real.folder(manifest), runner.workspace.folder(manifest))
            _, built = runner.materialize(stage)
            if stage.name in written:
                found[stage.name] = runner.teacher.budget.usage if built else Usage()
    return found


class Preview(NamedTuple):
    names: dict[str, str]
    rows: pl.DataFrame
    rejected: list[Rejection]
    requests: int
    cost: float


def preview(settings: Settings, asset: str, count: int) -> Preview:
    """The asset for some training characters. A later run reuses the answers."""
    requests = 0
    with Workspace(settings.workspace).lock(), scratch(settings, Teacher) as runner:
        store = runner.workspace
        paths = {s.name: store.path(runner.materialize(s)[0]) for s in with_upstream(SOURCES)}
        trained = [row for row in read(paths["splits"], Split) if row.split == "train"]
        chosen = sorted(trained, key=lambda row: row.character_id)[:count]
        names = {row.character_id: row.name for row in chosen}
        for name, column in SOURCES.items():
            table = pl.read_parquet(paths[name].read_bytes())
            table.filter(pl.col(column).is_in(list(names))).write_parquet(paths[name])
        for stage in with_upstream([asset]):
            manifest, _ = runner.materialize(stage)
            requests += manifest.details.get("teacher_requests", 0)
        rows = pl.read_parquet(store.path(manifest).read_bytes())
        rejected = read(store.folder(manifest) / QUARANTINE, Rejection)
        return Preview(names, rows, rejected, requests, runner.teacher.budget.spent)
