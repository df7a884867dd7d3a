"""Each arm's model, built by the product's own assets. What is finished is not built again."""

from typing import NamedTuple

from pipelines.graph import STAGES, with_upstream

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
    return manifest


def trained(runner, arm, changed):
    """The model's folder. Every RL arm starts from the same DPO model, whatever its own seed."""
    shared, last = runner.settings, STAGES[arm.last]
    if last.name == "kskt_sft":
        own = with_upstream([last.name])
    else:
        build(runner, with_upstream(last.upstream))
        own = [last]
    try:
        runner.settings = changed
        model = build(runner, own)
    finally:
        runner.settings = shared
    return str(runner.workspace.path(model))
