"""The three training assets. Each describes a job, launches it on Ray and follows its metrics."""

from pathlib import Path
from typing import Any, Literal

import torch
from huggingface_hub import snapshot_download

from pipelines import tables
from pipelines.cluster.job import Job
from pipelines.cluster.launch import launch
from pipelines.policy import Occasion, occasions
from pipelines.step import Result, Step

OCCASIONS = "occasions.parquet"
MODEL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]


def sft(step: Step) -> Result:
    backbone = step.settings.model.backbone
    if not step.settings.cluster.address and not Path(backbone).is_dir():
        snapshot_download(backbone, allow_patterns=MODEL_FILES)  # The local Ray is offline.
    return _train(step, "sft", backbone, step.path("training_mix"))


def dpo(step: Step) -> Result:
    return _train(step, "dpo", str(step.path("kskt_sft")), step.path("preference_pairs"))


def rapo(step: Step) -> Result:
    rows = step.workspace.training_folder(step.asset, step.fingerprint) / OCCASIONS
    rows.parent.mkdir(parents=True, exist_ok=True)
    tables.write(rows, Occasion, occasions(step, step.characters("train"), None))
    discriminators = (step.path("relevance_model"), step.path("nli_model"))
    return _train(step, "rapo", str(step.path("kskt_dpo")), rows, discriminators)


def _train(
    step: Step,
    objective: Literal["sft", "dpo", "rapo"],
    start: str,
    rows: Path,
    discriminators: tuple[Path, Path] | None = None,
) -> Result:
    job = Job(
        objective=objective,
        start=start,
        rows=rows,
        discriminators=discriminators,
        folder=step.workspace.training_folder(step.asset, step.fingerprint),
        output=step.folder,
        threads=torch.get_num_threads(),
        settings=step.settings,
    )
    history = launch(job, step.ray, step.track, step.observe)
    # After a resumption, the steps since the checkpoint are in the log twice.
    steps = list({line["step"]: line for line in history}.values())
    last = steps[-1]
    curves = [name for name in ("loss", "margin", "reward") if name in last]
    details: dict[str, Any] = {
        "checkpoint_step": last["step"],
        "resumed_from_step": last["resumed_from_step"],
        "final_loss": last["loss"],
        "tokens": sum(line["tokens"] for line in steps),
        "tokens_per_second": sum(line["tokens_per_second"] for line in steps) / len(steps),
        "rows_too_long": last["rows_too_long"],
        "curves": {name: [round(line[name], 4) for line in steps] for name in curves},
    }
    return Result(details=details)
