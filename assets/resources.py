"""The one resource: a run over the workspace, shared by all the assets of a Dagster run."""

from collections.abc import Iterator

import dagster as dg

from pipelines.graph import STAGES
from pipelines.noise import silence_libraries
from pipelines.runner import Runner, open_run
from pipelines.settings_file import Call, load


@dg.resource(description="Checks the settings, locks the workspace, and owns the teacher and Ray.")
def runner(context: dg.InitResourceContext) -> Iterator[Runner]:
    silence_libraries()
    selection = context.run.asset_selection if context.run else None
    names = STAGES.keys() if selection is None else {key.path[-1] for key in selection}
    stages = [stage for stage in STAGES.values() if stage.name in names]
    with open_run(load(Call.from_environment()), stages) as opened:
        yield opened
