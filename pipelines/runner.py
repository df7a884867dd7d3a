"""One run over a workspace: builds an asset, unless its inputs, settings and code are unchanged."""

import pkgutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any

from pipelines import preflight, progress, tables
from pipelines.cluster.local import LocalRay
from pipelines.errors import RunError
from pipelines.graph import STAGES, Stage, code_digest
from pipelines.records import Rejection, digest
from pipelines.settings import Settings
from pipelines.sources import read as sources
from pipelines.step import Result, Step
from pipelines.teacher.budget import Usage
from pipelines.teacher.client import Teacher
from pipelines.workspace import QUARANTINE, ROWS, Manifest, Workspace, folder_version


@contextmanager
def open_run(
    settings: Settings, stages: Sequence[Stage], waiting: Callable[[str], None] | None = None
) -> Iterator["Runner"]:
    """Check what the stages need, and hold the workspace while they run."""
    runner = Runner(settings)
    with runner.workspace.lock(waiting), closing(runner.ray):
        runner.check(stages)
        yield runner


def recipe(stage: Stage, settings: Settings) -> str:
    """All that decides a build, apart from the other assets."""
    files = sources.fingerprint(settings) if stage.reads_files else None
    others = [sources.fingerprint(settings.reading(path)) for path in stage.other_files(settings)]
    return digest(stage.code_version, stage.settings_used(settings), files, others)


def recipes(settings: Settings) -> dict[str, str]:
    """Of every asset, by the code that is on disk now, and even while a path is missing."""
    code_digest.cache_clear()
    found = {}
    for stage in STAGES.values():
        try:
            found[stage.name] = recipe(stage, settings)
        except RunError as error:
            found[stage.name] = digest(str(error))
    return found


class Runner:
    def __init__(
        self, settings: Settings, workspace: Workspace | None = None, teacher: Teacher | None = None
    ) -> None:
        self.settings = settings
        self.workspace = workspace or Workspace(settings.workspace)
        self.teacher = teacher or Teacher(settings, self.workspace.teacher_cache, progress.track)
        self.ray = LocalRay()

    def check(self, stages: Sequence[Stage]) -> None:
        preflight.check(self.settings, self.workspace, self.stale(stages))

    def stale(self, stages: Sequence[Stage]) -> list[Stage]:
        """Those of the stages, given in order, that may have work to do."""
        builds = self._builds(stages)
        return [stage for stage in stages if builds[stage.name] is None]

    def outdated(self, stages: Sequence[Stage]) -> list[Stage]:
        """The stale ones, and those that a run would set back to an earlier build."""
        builds = self._builds(stages)
        return [
            s
            for s in stages
            if not builds[s.name] or builds[s.name] != self.workspace.current(s.name)
        ]

    def _builds(self, stages: Sequence[Stage]) -> dict[str, Manifest | None]:
        results: dict[str, Manifest | None] = {}
        for stage in stages:
            inputs = {n: results.get(n, self.workspace.current(n)) for n in stage.upstream}
            ready = {name: manifest for name, manifest in inputs.items() if manifest}
            results[stage.name] = self._finished(stage, ready) if ready == inputs else None
        return results

    def materialize(
        self, stage: Stage, observe: Callable[[dict[str, float]], None] = lambda _: None
    ) -> tuple[Manifest, bool]:
        """The asset's manifest, and whether it had to be built."""
        inputs = {}
        for name in stage.upstream:
            if (manifest := self.workspace.current(name)) is None:
                raise RunError(f"{stage.name} needs {name}. Materialize that first.")
            inputs[name] = manifest
        finished = self._finished(stage, inputs)
        manifest = finished or self._build(stage, inputs, observe)
        self.workspace.use(manifest)
        return manifest, finished is None

    def _fingerprint(self, stage: Stage, inputs: dict[str, Manifest]) -> str:
        versions = {name: manifest.version for name, manifest in inputs.items()}
        return digest(recipe(stage, self.settings), versions)

    def _finished(self, stage: Stage, inputs: dict[str, Manifest]) -> Manifest | None:
        manifest = self.workspace.find(stage.name, self._fingerprint(stage, inputs))
        return manifest if manifest and manifest.complete else None

    def _build(
        self, stage: Stage, inputs: dict[str, Manifest], observe: Callable[[dict[str, float]], None]
    ) -> Manifest:
        started = time.monotonic()
        usage = self.teacher.budget.usage = Usage()
        if stage.record is None and stage.group != "apc":
            sources.forget()
            self.teacher.unload()
        step = Step(
            asset=stage.name,
            fingerprint=self._fingerprint(stage, inputs),
            folder=self.workspace.draft(stage.name),
            inputs=inputs,
            settings=self.settings,
            workspace=self.workspace,
            teacher=self.teacher,
            ray=self.ray,
            track=progress.track,
            observe=observe,
        )
        result: Result = pkgutil.resolve_name(f"pipelines.{stage.function}")(step)
        content: dict[str, Any]
        if stage.record:
            tables.write(step.folder / ROWS, stage.record, result.rows)
            tables.write(step.folder / QUARANTINE, Rejection, result.rejected)
            version = digest([digest(row.model_dump()) for row in result.rows])
            content = {"rows": len(result.rows), "quarantined": len(result.rejected)}
            if result.rejected:
                result.details["reasons"] = dict(
                    Counter(r.reason for r in result.rejected).most_common(20)
                )
        else:
            version, content = folder_version(step.folder), {}
        manifest = Manifest(
            asset=stage.name,
            fingerprint=step.fingerprint,
            version=version,
            code_version=stage.code_version,
            inputs={name: manifest.version for name, manifest in inputs.items()},
            settings=stage.settings_used(self.settings),
            seconds=round(time.monotonic() - started, 1),
            complete=not usage.transient_failures,
            details=result.details | (asdict(usage) if stage.uses_teacher else {}),
            **content,
        )
        self.workspace.keep(step.folder, manifest)
        self.workspace.clear_training(stage.name)
        return manifest
