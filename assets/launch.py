"""Where `kskt run` and `kskt ui` hand over to Dagster."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from pipelines.errors import RunError
from pipelines.workspace import write_text

INSTANCE = """\
# Written by kskt when missing. Your changes are kept.
telemetry: {enabled: false}
nux: {enabled: false}
concurrency: {runs: {max_concurrent_runs: 1}}
# Capturing standard output would hide the terminal from the progress bars.
compute_logs: {module: dagster._core.storage.noop_compute_log_manager, class: NoOpComputeLogManager}
"""
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def _use(home: Path) -> None:
    if not (home / "dagster.yaml").exists():
        write_text(home / "dagster.yaml", INSTANCE)
    os.environ["DAGSTER_HOME"] = str(home)


def materialize(home: Path, names: Sequence[str]) -> None:
    from assets.definitions import defs

    _use(home)
    with dg.DagsterInstance.get() as instance:
        try:
            defs.resolve_job_def("everything").execute_in_process(
                instance=instance, asset_selection=list(map(dg.AssetKey, names)), run_config=QUIET
            )
        except dg.DagsterError as error:
            cause = error
            while cause.__cause__ and not isinstance(cause, RunError):
                cause = cause.__cause__
            if isinstance(cause, RunError):
                raise cause from None
            raise


def ui(home: Path, port: int) -> None:
    """Become `dagster dev`: the UI and the daemon, on loopback."""
    _use(home)
    arguments = ["dev", "--module-name", "assets.definitions", "--working-directory", str(home)]
    arguments += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "dagster", *arguments])
