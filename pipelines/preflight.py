"""Everything that can be found wrong before any costly work."""

from collections.abc import Sequence
from typing import Any

from pipelines.curate import splits
from pipelines.errors import RunError, UsageError
from pipelines.graph import Stage
from pipelines.settings import Settings
from pipelines.sources.read import read
from pipelines.workspace import Workspace


def check(settings: Settings, workspace: Workspace, stale: Sequence[Stage]) -> None:
    names = {stage.name for stage in stale}
    if names & {"characters", "splits"}:
        found = read(settings)
        if not found.characters:
            why = "".join(f" {row.source}: {row.reason}" for row in found.rejected[:1])
            raise UsageError(
                f"No characters in {', '.join(settings.sources.paths)}. "
                f"`kskt inspect PATH` shows what is read.{why}"
            )
        if "splits" in names:
            splits.planned(found.characters, workspace, settings.splits)
    if any(stage.uses_teacher for stage in stale):
        if settings.teacher.base_url:
            from pipelines.teacher.endpoint import probe

            probe(settings.teacher)
        else:
            _config("teacher.model", settings.teacher.model)
        _nli_model("labels.labeller", settings.labels.labeller)
        _config("persona.retriever", settings.persona.retriever)
    if names & {"relevance_model", "nli_model"}:
        _config("students.relevance", settings.students.relevance)
        _nli_model("students.nli", settings.students.nli)
    if "evaluation" in names:
        _config("evaluation.relevance", settings.evaluation.relevance)
        _nli_model("evaluation.judge", settings.evaluation.judge)
    if "kskt_sft" in names:
        _backbone(settings.model.backbone)
    if names & {"kskt_sft", "kskt_dpo", "kskt_rapo"} and not settings.cluster.address:
        _local_gpus(settings)


def _config(setting: str, name: str) -> Any:
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise RunError(
            f"Cannot load {setting} '{name}'. Give a Hub name or an absolute folder, and check "
            f"the network. ({str(error).splitlines()[0]})"
        ) from None


def _nli_model(setting: str, name: str) -> None:
    from rewards.discriminator import NLI

    labels = {label.lower() for label in _config(setting, name).id2label.values()}
    if not labels.issuperset(NLI):
        raise UsageError(
            f"{setting} '{name}' is no NLI model: it needs the labels {', '.join(NLI)}."
        )


def _backbone(name: str) -> None:
    from transformers import AutoTokenizer

    from kskt.model.configuration import check_backbone
    from kskt.model.segments import role_headers

    config = _config("model.backbone", name)
    try:
        check_backbone(config)
        role_headers(AutoTokenizer.from_pretrained(name))
    except ValueError as error:
        raise UsageError(f"model.backbone '{name}': {error}") from None


def _local_gpus(settings: Settings) -> None:
    import torch

    needed, found = settings.cluster.workers * settings.cluster.gpus, torch.cuda.device_count()
    if needed > found:
        raise UsageError(
            f"Training needs {needed} GPU(s), and this machine has {found}. "
            "Choose another profile, or set cluster.gpus=false or cluster.address."
        )
