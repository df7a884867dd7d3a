import copy

import torch

from kskt.chat import Renderer
from kskt.lora import add_lora
from kskt.training import schedule
from kskt.training.loop import LoopOptions, train
from kskt.training.sft import SFT
from pipelines.cluster.worker import frozen_copy
from tests import tiny


def test_a_reference_that_shares_weights_stays_as_it_was_while_lora_trains(tmp_path):
    model = tiny.kskt()
    before = copy.deepcopy(model.state_dict())
    reference = frozen_copy(model, share_weights=True)
    add_lora(model, 2)
    examples = Renderer(tiny.tokenizer()).examples(tiny.chat("Hi", "Hello"))
    plan = schedule.one_phase("sft", 1, 1, 2, 1e-2, 0)
    train(model, SFT(model, examples, 400), plan, LoopOptions(tmp_path, 9), lambda _: None)
    ids = tiny.ids(tiny.chat("Hi"))
    assert not torch.allclose(model(ids).logits, reference(ids).logits, atol=1e-2)
    assert reference.lm_head.weight.data_ptr() == model.lm_head.weight.data_ptr()
    torch.testing.assert_close(reference.state_dict(), before, atol=0, rtol=0)
