"""A Dagster asset for each stage of the graph."""

from typing import Any

import dagster as dg

from assets import metadata
from pipelines.graph import Stage
from pipelines.runner import Runner
from pipelines.workspace import Manifest

SHARE_KEPT = "share_kept"


def _kinds(stage: Stage) -> set[str]:
    if stage.record:
        return {"parquet"}
    if stage.function.startswith("training:"):
        return {"ray", "pytorch"}
    return {"pytorch"} if stage.group == "apc" else {"python"}


def _share_kept(manifest: Manifest, most: float) -> dg.AssetCheckResult:
    rejected = manifest.quarantined or 0
    share = rejected / max(rejected + (manifest.rows or 0), 1)
    description = f"{share:.0%} of the rows of {manifest.asset} are quarantined."
    if share > most:
        description += (
            f" The commonest reason: {next(iter(manifest.details['reasons']))}. Mend that, or raise"
            f" curation.max_quarantined above {most}. `kskt status --json` shows where."
        )
    return dg.AssetCheckResult(
        check_name=SHARE_KEPT,
        passed=share <= most,
        description=description,
        metadata={"kept": 1 - share},
    )


def asset_for(stage: Stage) -> dg.AssetsDefinition:
    check = dg.AssetCheckSpec(
        SHARE_KEPT, asset=stage.name, blocking=True, description="Enough rows pass the filters."
    )

    @dg.asset(
        name=stage.name,
        group_name=stage.group,
        description=stage.description,
        deps=stage.upstream,
        code_version=stage.code_version,
        kinds=_kinds(stage),
        metadata=metadata.of_definition(stage),
        check_specs=[check] if stage.record else [],
    )
    def asset(  # type: ignore[no-untyped-def]  # Dagster misreads a return type beside checks.
        context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]
    ):
        def observe(metrics: dict[str, Any]) -> None:
            context.log_event(dg.AssetObservation(context.asset_key, metadata=metrics))

        manifest, built = runner.materialize(stage, observe)
        most = runner.settings.curation.max_quarantined
        return dg.MaterializeResult(
            data_version=dg.DataVersion(manifest.version),
            metadata=metadata.of_result(manifest, runner.workspace, built=built),
            check_results=[_share_kept(manifest, most)] if stage.record else [],
        )

    return asset
