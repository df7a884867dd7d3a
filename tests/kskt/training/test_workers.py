"""Two real processes beside one. Five rows in batches of two leave one of them idle at times."""

import copy
import os
import signal
from multiprocessing import get_context

import pytest
import torch
from torch import distributed, multiprocessing

from kskt.chat import Example, Renderer
from kskt.training import checkpoints, schedule, sharding
from kskt.training.dpo import DPO
from kskt.training.loop import LoopOptions, train
from kskt.training.rapo import RAPO, Prompt
from kskt.training.sft import SFT
from tests import tiny

pytestmark = pytest.mark.extended
RENDERER = Renderer(tiny.tokenizer())
PROMPTS = [RENDERER.prompt(tiny.chat("Q" * n)) for n in range(1, 6)]
PAIRS = [tuple(Example.of(p, RENDERER.completion(t)) for t in ("good", "so bad")) for p in PROMPTS]
CASES = [(name, parallel) for name in ("sft", "dpo", "rapo") for parallel in ("ddp", "fsdp")]
RATE = 1e-5


def letters(_, completions):
    return [sum(map(ord, completion.reply)) % 7 for completion in completions]


def trained(name, parallel, folder, progress=lambda _: None, dtype=torch.float32):
    model = tiny.kskt()
    reference = copy.deepcopy(model).requires_grad_(False)
    if parallel == "fsdp":
        model.activation_checkpointing_enable()
        for each in (model, reference):
            sharding.shard(each, torch.device("cpu"), dtype)
    prompts = [Prompt(p, RENDERER.prompt(tiny.chat("Q", system=None))) for p in PROMPTS]
    objective = {
        "sft": SFT(model, [pair[0] for pair in PAIRS], 60, dtype, {1: PAIRS[1][1]}),
        "dpo": DPO(model, reference, PAIRS, 0.1, 60, dtype),
        "rapo": RAPO(
            model, reference, RENDERER, prompts, letters, 3, 4, 1, 0.5, 0.1, 60, dtype=dtype
        ),
    }[name]
    plan = schedule.three_phases(5, 2, (1, 0.3, 0.6), (RATE,) * 3, warmup_steps=0, seed=0)
    train(model, objective, plan, LoopOptions(folder, checkpoint_every=2), progress)
    return sharding.whole_state(model)


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    found = {case: trained(*case, folder / "-".join(case)) for case in CASES}
    found["bf16"] = trained("rapo", "fsdp", folder / "bf16", dtype=torch.bfloat16)
    found["grown"] = trained("sft", "fsdp", folder / "alone")
    if rank == 0:
        torch.save(found, folder / "found.pt")
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("workers")


@pytest.fixture(scope="module")
def alone(folder):
    places = {"sft": "alone", "dpo": "dpo", "rapo": "rapo"}
    return {name: trained(name, "ddp", folder / place) for name, place in places.items()}


@pytest.fixture(scope="module")
def together(folder, alone):
    multiprocessing.spawn(work, (folder,), nprocs=2)
    return torch.load(folder / "found.pt")


def same(one, other):
    torch.testing.assert_close(one, other, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "parallel"), CASES)
def test_two_workers_end_with_the_weights_of_one(alone, together, name, parallel):
    weight = "model.layers.1.mlp.up_proj.weight"
    assert (alone[name][weight] - tiny.kskt().state_dict()[weight]).abs().max() > 3 * RATE
    same(together[name, parallel], alone[name])


def test_sharded_bf16_keeps_its_weights_in_fp32(together):
    assert {(t.dtype, bool(t.isfinite().all())) for t in together["bf16"].values()} == {
        (torch.float32, True)
    }


def test_a_run_continues_on_another_number_of_workers(folder, alone, together):
    history = []
    same(trained("sft", "ddp", folder / "sft-fsdp", history.append), alone["sft"])
    assert history[0]["resumed_from_step"] == 4
    same(together["grown"], alone["sft"])


def die_while_saving(folder):
    from torch.distributed.checkpoint import filesystem

    def finish(self, *arguments, **options):
        if str(self.path).endswith("step-4"):
            os.kill(os.getpid(), signal.SIGKILL)
        usual(self, *arguments, **options)

    usual, filesystem._FileSystemWriter.finish = filesystem._FileSystemWriter.finish, finish
    trained("sft", "ddp", folder)


def test_a_kill_in_the_middle_of_a_checkpoint_falls_back_to_the_one_before(tmp_path, alone):
    child = get_context("spawn").Process(target=die_while_saving, args=(tmp_path,))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL and any((tmp_path / "step-4").iterdir())
    assert checkpoints.saved_steps(str(tmp_path)) == [2]
    same(trained("sft", "ddp", tmp_path), alone["sft"])
