"""What the UI shows of a materialization."""

from dataclasses import asdict
from typing import Any

import dagster as dg

from pipelines import tables
from pipelines.graph import Stage
from pipelines.teacher.budget import Usage
from pipelines.workspace import Manifest, Workspace


def of_definition(stage: Stage) -> dict[str, Any]:
    if stage.record is None:
        return {}
    columns = [
        dg.TableColumn(name, str(kind)) for name, kind in tables.schema(stage.record).items()
    ]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def of_result(manifest: Manifest, workspace: Workspace, *, built: bool) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "path": dg.MetadataValue.path(workspace.path(manifest)),
        "built": built,
        "build_seconds": manifest.seconds,
        "settings": manifest.settings,
        "input_versions": manifest.inputs,
    }
    if manifest.rows is not None:
        shown |= {"dagster/row_count": manifest.rows, "quarantined": manifest.quarantined}
    # A result that was only looked up asked and cost nothing, so the plots over time add up.
    unspent = {name: zero for name, zero in asdict(Usage()).items() if name in manifest.details}
    return shown | manifest.details | ({} if built else unspent)
