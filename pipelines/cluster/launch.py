"""Run a job's driver in a process of its own, and pass on the metrics that it logs.

Ray Train's `fit()` takes over its process's signals, so it must not run inside an asset.
"""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from pipelines.cluster import children
from pipelines.cluster.job import Job
from pipelines.cluster.local import NO_TELEMETRY, LocalRay
from pipelines.errors import RunError
from pipelines.progress import Tracker
from pipelines.workspace import read_metrics, write_text

POLL_SECONDS = 0.5


def launch(
    job: Job, local: LocalRay, track: Tracker, observe: Callable[[dict[str, Any]], None]
) -> list[dict[str, Any]]:
    """Returns every line of the job's metrics, those of earlier attempts included."""
    cluster = job.settings.cluster
    if cluster.address:
        address, environment = cluster.address, dict(os.environ) | NO_TELEMETRY
    else:
        address, environment = local.connect(cpus=cluster.workers)
    description, log = job.folder / "job.json", job.folder / "driver.log"
    write_text(description, job.model_dump_json())
    job.error_file.unlink(missing_ok=True)
    earlier = len(read_metrics(job.metrics_file))

    driver = children.start(
        "pipelines.cluster.driver", [str(description), address], environment, log
    )
    with ExitStack() as stack:
        stack.callback(children.stop, driver)
        advance = None
        for line in _follow(job, driver, earlier):
            left = line["steps"] - line["step"] + 1
            advance = advance or stack.enter_context(track("training", left))
            advance(1)
            observe(line)
    if driver.returncode:
        if job.error_file.exists():
            raise RunError(job.error_file.read_text())
        raise RunError(f"The {job.objective} job failed; see {log}. The next run continues it.")
    return read_metrics(job.metrics_file)


def _follow(job: Job, driver: subprocess.Popen[bytes], seen: int) -> Iterator[dict[str, Any]]:
    running = True
    while running:
        time.sleep(POLL_SECONDS)
        running = driver.poll() is None
        lines = read_metrics(job.metrics_file, seen)
        seen += len(lines)
        yield from lines
