import pytest
import torch
from torch import nn

from kskt.chat import Renderer
from kskt.precision import Int8Linear
from kskt.sampling import sample
from tests import tiny


@pytest.mark.parametrize("make", [tiny.kskt, tiny.backbone])
def test_sharing_a_prompt_gives_what_generate_gives(make):
    model, renderer = make(), Renderer(tiny.tokenizer())
    prompts = [renderer.prompt(tiny.chat(text)) for text in ("A long question", "Hi", "Who?")]
    groups = sample(
        model, renderer, prompts, max_new_tokens=6, temperature=0, count=2, batch_size=4
    )
    for prompt, group in zip(prompts, groups, strict=True):
        alone = model.generate(
            torch.tensor([prompt]), max_new_tokens=6, eos_token_id=renderer.terminator
        )
        assert group == [alone[0, len(prompt) :].tolist()] * 2


@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="x86 only")
def test_int8_keeps_small_tokens_beside_huge_ones():
    torch.manual_seed(0)
    linear, x = nn.Linear(256, 64), torch.randn(8, 256)
    x[0, 3] = 30_000
    with torch.no_grad():
        exact = linear(x)
        error = (Int8Linear(linear)(x) - exact).norm(dim=1) / exact.norm(dim=1)
    assert error.max() < 0.04
