"""Model FLOPs utilization on one GPU, on random weights. It needs only torch and transformers.

python benchmarks/utilization.py --peak-tflops 989    # an H100 in bf16; add --kskt for KSKT
python benchmarks/utilization.py --estimate           # the published recipe on 8 and 64 GPUs
"""

import argparse
import random
import statistics
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.model import FIELDS, HEADERS, SHAPES
from kskt import KSKTConfig
from kskt.chat import Example
from kskt.model.configuration import preset_widths
from kskt.precision import best_device, compute_dtype
from kskt.training.footprint import Shape
from kskt.training.loop import LoopOptions, train
from kskt.training.schedule import PlannedStep
from kskt.training.sft import SFT

RECIPE_ROWS, RECIPE_EPOCHS, RECIPE_LENGTH, ASSUMED = 130_000, 4, 2048, 0.35


def configured(shape, preset):
    fields = dict(zip(FIELDS.split(), SHAPES[shape], strict=True))
    text = AutoConfig.for_model(**fields, tie_word_embeddings=True)
    if not preset:
        return text
    return KSKTConfig(text_config=text, role_headers=HEADERS, **preset_widths(text, preset))


def conversation(length):
    """Half the role's tokens, a quarter the user's, and a quarter the character's."""
    role, user, own = (
        [*header, *random.choices(range(5, 40_000), k=length // part - len(header))]
        for header, part in zip(HEADERS, (2, 4, 4), strict=True)
    )
    return Example.of(role + user, own)


def measure(call):
    device, config = best_device(), configured(call.shape, call.kskt and "default")
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    if call.checkpointing:
        model.activation_checkpointing_enable()
    examples = [conversation(call.length) for _ in range(call.rows)]
    objective = SFT(model, examples, call.micro_batch_tokens, compute_dtype(device))
    plan, steps = [PlannedStep("sft", [*range(call.rows)], 1e-6)] * 4, []
    with tempfile.TemporaryDirectory() as folder:
        train(model, objective, plan, LoopOptions(folder, len(plan)), steps.append)
    rate = statistics.median(step["tokens_per_second"] for step in steps[1:])
    used = rate * Shape.of(config).flops(call.length, labelled=0.25) / (call.peak_tflops * 1e12)
    print(f"{rate:.0f} tokens/s, {used:.0%} of the peak, {steps[-1]['peak_memory_gb']:.1f} GB")


def estimate(call):
    shape = Shape.of(configured("qwen3-4b", "published"))
    work = RECIPE_ROWS * RECIPE_EPOCHS * RECIPE_LENGTH * shape.flops(RECIPE_LENGTH, labelled=0.25)
    print(f"{(shape.embeddings + shape.pretrained + shape.new) / 1e9:.1f} billion parameters")
    for gpus in (8, 64):
        hours = work / (gpus * call.peak_tflops * 1e12 * ASSUMED) / 3600
        options = {"shards": gpus, "tokens": 4096, "lora": False, "checkpointing": True}
        sft, dpo = (shape.training_bytes(reference=r, **options) / 1e9 for r in (False, True))
        print(f"{gpus} GPUs: {hours:.1f} h of SFT; {sft:.0f} GB each, and {dpo:.0f} GB in DPO")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="qwen3-4b")
    parser.add_argument("--peak-tflops", type=float, default=989)
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--micro-batch-tokens", type=int, default=2048)
    for flag in ("--kskt", "--checkpointing", "--estimate"):
        parser.add_argument(flag, action="store_true")
    call = parser.parse_args()
    (estimate if call.estimate else measure)(call)
