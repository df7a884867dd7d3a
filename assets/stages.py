"""A Dagster asset for each stage of the graph."""

from typing import Any

import dagster as dg

from assets import metadata
from pipelines import progress
from pipelines.curate.checks import Check, of_table
from pipelines.graph import Stage
from pipelines.runner import Runner
from pipelines.workspace import Manifest


def _kinds(stage: Stage) -> set[str]:
    if stage.record:
        return {"parquet"}
    if stage.function.startswith("training:"):
        return {"ray", "pytorch"}
    return {"pytorch"} if stage.group == "apc" else {"python"}


def _checked(check: Check, manifest: Manifest, runner: Runner) -> dg.AssetCheckResult:
    passed, description, figures = check.run(manifest, runner.workspace, runner.settings)
    if not passed and not check.blocking:
        progress.console.print(f"  warning: {description}")
    return dg.AssetCheckResult(
        check_name=check.name,
        passed=passed,
        severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        description=description,
        metadata=figures,
    )


def asset_for(stage: Stage) -> dg.AssetsDefinition:
    checks = of_table(stage.name) if stage.record else []

    @dg.asset(
        name=stage.name,
        group_name=stage.group,
        description=stage.description,
        deps=stage.upstream,
        code_version=stage.code_version,
        kinds=_kinds(stage),
        metadata=metadata.of_definition(stage),
        check_specs=[
            dg.AssetCheckSpec(
                c.name, asset=stage.name, blocking=c.blocking, description=c.description
            )
            for c in checks
        ],
    )
    def asset(  # type: ignore[no-untyped-def]  # Dagster misreads a return type beside checks.
        context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]
    ):
        def observe(metrics: dict[str, Any]) -> None:
            context.log_event(dg.AssetObservation(context.asset_key, metadata=metrics))

        manifest, built = runner.materialize(stage, observe)
        took = progress.duration(manifest.seconds) if built else "up to date"
        progress.console.print(f"{stage.name:<17}{took:>11}  {manifest.summary}".rstrip())
        return dg.MaterializeResult(
            data_version=dg.DataVersion(manifest.version),
            metadata=metadata.of_result(manifest, runner.workspace, built=built),
            check_results=[_checked(check, manifest, runner) for check in checks],
        )

    return asset
