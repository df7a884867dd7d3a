"""The code location."""

import dagster as dg

from assets.resources import runner
from assets.stages import asset_for
from pipelines.graph import STAGES

everything = dg.define_asset_job("everything", description="From the source files to a release.")

defs = dg.Definitions(
    assets=[asset_for(stage) for stage in STAGES.values()],
    jobs=[everything],
    resources={"runner": runner},
    # One process, so that the teacher is loaded and Ray is started once in a run.
    executor=dg.in_process_executor,
)
