import random

import pytest
import torch

from kskt.decoding import OpenBatch
from tests import tiny


@pytest.mark.parametrize("make", [tiny.kskt, tiny.backbone])
@torch.no_grad()
def test_rows_that_come_and_go_get_the_logits_they_would_alone(make):
    model, chance, rows = make(), random.Random(0), []
    batch, most = OpenBatch(model), 0
    for _ in range(25):
        if not rows or chance.random() < 0.6:
            chat = tiny.chat("Hi" * chance.randint(1, 9), system="Be." * chance.randint(0, 4))
            rows.append(tiny.ids(chat)[0].tolist())
            batch.join(rows[-1])
        for row, logits in zip(rows, batch.logits, strict=True):
            alone = model(torch.tensor([row])).logits[0, -1]
            torch.testing.assert_close(logits, alone, atol=1e-4, rtol=0)
        staying = [index for index in range(len(rows)) if chance.random() < 0.85]
        tokens = [chance.randrange(256) for _ in staying]
        rows = [[*rows[index], token] for index, token in zip(staying, tokens, strict=True)]
        batch.advance(staying, tokens)
        most = max(most, len(rows))
    assert most >= 3
