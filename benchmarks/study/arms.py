"""Each arm's model, built by the product's own assets. What is finished is not built again."""

from typing import NamedTuple

from pipelines.graph import with_upstream
from pipelines.run.identity import own_fingerprint

SEEDS = (0, 1, 2)
THINKING = ("sampling.think=true", "sampling.max_new_tokens=160")
PLAIN = "model.kskt=false"


class Arm(NamedTuple):
    """`training` changes the settings of its `last` asset, and `talking` those of its exam.

    An arm without an asset is the backbone, or the control of its name.
    """

    last: str | None = None
    training: tuple[str, ...] = ()
    talking: tuple[str, ...] = ()
    logs: bool = False
    dilemmas: bool = True


def _seeds(name, last, *training):
    """Only the first seed is asked the dilemmas, which take a third of an exam's time."""
    return {
        f"{name}.{seed}": Arm(last, (*training, f"training.seed={seed}"), dilemmas=not seed)
        for seed in SEEDS
    }


ARMS = {
    "backbone": Arm(),
    "few_shot": Arm(dilemmas=False),
    "first_sentence": Arm(dilemmas=False),
    **_seeds("plain_sft", "kskt_sft", PLAIN),
    "without_traces": Arm("kskt_sft", (PLAIN, "mix.trace=0"), dilemmas=False),
    "without_dilemmas": Arm("kskt_sft", (PLAIN, "mix.dilemma=0")),
    "kskt_sft": Arm("kskt_sft"),
    "dpo": Arm("kskt_dpo", dilemmas=False),
    **_seeds("grpo", "kskt_rapo", "rapo.k=0"),
    **_seeds("rapo", "kskt_rapo"),
    "thinking": Arm("kskt_rapo", talking=THINKING),
    "logs_sft": Arm("kskt_sft", logs=True, dilemmas=False),
    "logs_rapo": Arm("kskt_rapo", logs=True, dilemmas=False),
}


def build(runner, stages):
    for stage in stages:
        manifest, is_new = runner.materialize(stage)
        if is_new:
            print(f"{stage.name}: {manifest.seconds:.0f} s", flush=True)


def _stages(arm, shared, changed):
    """With the settings of each. All RL arms start from one DPO model, whatever their own seed."""
    return [
        (stage, changed if arm.last in ("kskt_sft", stage.name) else shared)
        for stage in with_upstream([arm.last or "training_mix"])
    ]


def recipe(arm, shared, changed):
    return [own_fingerprint(*each) for each in _stages(arm, shared, changed)]


def trained(runner, arm, changed):
    """The model's folder."""
    for stage, settings in _stages(arm, runner.settings, changed):
        runner.settings = settings
        build(runner, [stage])
    return str(runner.workspace.path(runner.workspace.current(arm.last)))
