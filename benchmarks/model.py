"""KSKT's time beside its bare backbone's, on random weights. It needs only torch and transformers.

python benchmarks/model.py                  # SmolLM2-135M's shape
python benchmarks/model.py --shape qwen3-4b --length 2048   # on a GPU
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).parent.parent))

from kskt import KSKTConfig
from kskt.model.configuration import preset_widths
from kskt.precision import best_device, compute_dtype

FIELDS = (
    "model_type vocab_size hidden_size intermediate_size "
    "num_hidden_layers num_attention_heads num_key_value_heads head_dim"
)
SHAPES = {
    "smollm2-135m": ("llama", 49_152, 576, 1536, 30, 9, 3, 64),
    "qwen3-4b": ("qwen3", 151_936, 2560, 9728, 36, 32, 8, 128),
}
HEADERS = [[1, 2], [1, 3], [1, 4]]
SLOW_SHARE = 0.1
DEVICE = best_device()


def build(shape):
    text = AutoConfig.for_model(
        **dict(zip(FIELDS.split(), SHAPES[shape], strict=True)), tie_word_embeddings=True
    )
    config = KSKTConfig(text_config=text, role_headers=HEADERS, **preset_widths(text, "default"))
    with DEVICE:
        return [
            AutoModelForCausalLM.from_config(c, dtype=compute_dtype(DEVICE)).eval()
            for c in (text, config)
        ]


def conversation(batch, length):
    """Random tokens: half the role's, a quarter the user's, a quarter the character's."""
    ids = torch.randint(5, 40_000, (batch, length), device=DEVICE)
    for start, header in zip((0, length // 2, 3 * length // 4), HEADERS, strict=True):
        ids[:, start : start + 2] = torch.tensor(header)
    return ids


@torch.no_grad()
def open_a_tenth(model, ids, start):
    """Shift each pre-gate to open on a tenth of the tokens from `start` on; return the share."""
    signals = model(ids, output_signals=True, logits_to_keep=1).signals
    for index, seen in zip(model.config.kskt_layers, signals, strict=True):
        threshold = seen.decisions[:, start:, 0].float().quantile(1 - SLOW_SHARE)
        model.model.layers[index].brm.decide_bias[0] -= threshold
    signals = model(ids, output_signals=True, logits_to_keep=1).signals
    return torch.stack([seen.slow[:, start:] for seen in signals]).float().mean().item()


def prefill(model, ids, _):
    while True:
        with torch.no_grad():
            model(ids, logits_to_keep=1, use_cache=True)
        yield


def decode(model, ids, start):
    with torch.no_grad():
        cache = model(ids[:, :start], logits_to_keep=1, use_cache=True).cache
    yield
    while True:
        for token in ids[:, start:].split(1, 1):
            with torch.no_grad():
                model(token, cache=cache, use_cache=True)
            yield
        cache.crop(start - ids.shape[1])


def train(model, ids, _):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)
    while True:
        model.train()(ids, labels=ids, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def timed(steps):
    started = time.perf_counter()
    next(steps)
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def operations(steps):
    """Multiplications in one step's matrix products, attention included."""

    def attention(q, k, *_, **__):
        return 4 * q[0] * q[1] * q[2] * k[2] * q[3] // (2 if q[2] == k[2] else 1)

    on_cpu = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
    with FlopCounterMode(display=False, custom_mapping=on_cpu) as counter:
        next(steps)
    return counter.get_total_flops()


def compare(name, models, work, ids, start, rounds):
    share = open_a_tenth(models[1], ids, start)
    runs = [work(model, ids, start) for model in models]
    for steps in runs * 2:
        timed(steps)
    # The two alternate, so that a change in the machine's load falls on both.
    times = [[timed(steps) for steps in runs] for _ in range(rounds)]
    bare, ours = map(statistics.fmean, zip(*times, strict=True))
    error = statistics.stdev(k - b * ours / bare for b, k in times) / bare / rounds**0.5
    floor = operations(runs[1]) / operations(runs[0])
    print(
        f"{name:<18}{bare * 1e3:>10.1f}{ours * 1e3:>10.1f}{ours / bare:>8.3f} ±{2 * error:.3f}"
        f"{floor:>8.3f}{share:>7.1%}{rounds:>7}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", choices=SHAPES, default="smollm2-135m")
    parser.add_argument("--length", type=int, default=512, help="tokens in prefill and training")
    parser.add_argument("--context", type=int, default=128, help="tokens before decoding starts")
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    options = parser.parse_args()
    torch.manual_seed(0)
    models, length, context = build(options.shape), options.length, options.context
    print(f"{options.shape} on {DEVICE}, {models[0].dtype}, {torch.get_num_threads()} threads")
    print(
        f"{'':<18}{'bare ms':>10}{'KSKT ms':>10}{'ratio':>8}{'floor':>15}{'slow':>7}{'rounds':>7}"
    )
    for name, work, batch, decoded, rounds in [
        ("prefill", prefill, 1, 0, 20),
        ("decode, batch 1", decode, 1, 122, 244),
        ("decode, batch 16", decode, 16, 32, 128),
        ("training step", train, 1, 0, 5),
    ]:
        if options.only in name:
            start = context if decoded else 0
            prompt = conversation(batch, start or length)
            ids = torch.cat([prompt, torch.randint(5, 40_000, (batch, decoded), device=DEVICE)], 1)
            compare(name, models, work, ids, start, rounds)


if __name__ == "__main__":
    main()
