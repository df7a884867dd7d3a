"""A task that needs one fact from the role and one from the user, and probes of the two streams.

The system turn holds one of four role letters and the user's turn one of four digits, each hidden
in noise. The answer is a different letter for each of the sixteen combinations.
"""

import random
import sys
import tempfile
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

sys.path.insert(0, str(Path(__file__).parent.parent))

from kskt import KSKTForCausalLM
from kskt.chat import Renderer
from kskt.training.loop import LoopOptions, train
from kskt.training.schedule import three_phases
from kskt.training.sft import SFT
from tests import tiny

ROLES, INTENTS, ANSWERS, NOISE = "WXYZ", "1234", "ABCDEFGHIJKLMNOP", ".,;:-_"
TRAINING_CASES, TEST_CASES = 1600, 400


def cases(count, chance):
    def hidden(fact):
        return "".join(chance.sample([fact, *chance.choices(NOISE, k=4)], 5))

    for _ in range(count):
        role, intent = chance.randrange(4), chance.randrange(4)
        answer = ANSWERS[4 * role + intent]
        yield role, intent, tiny.chat(hidden(INTENTS[intent]), answer, system=hidden(ROLES[role]))


def experiment(seed):
    """The accuracy on new cases, and that of a linear probe for each fact on each stream."""
    chance, renderer = random.Random(seed), Renderer(tiny.tokenizer())
    backbone = tiny.backbone(seed=seed, num_hidden_layers=2)
    model = KSKTForCausalLM.from_backbone(backbone, renderer.tokenizer, layer_interval=1)
    examples = [renderer.examples(chat)[0] for *_, chat in cases(TRAINING_CASES, chance)]
    plan = three_phases(len(examples), 16, (1, 0.5, 0.5), (3e-3, 2e-3, 1e-3), 10, seed)
    with tempfile.TemporaryDirectory() as folder:
        train(
            model,
            SFT(model, examples, 512),
            plan,
            LoopOptions(Path(folder), len(plan)),
            lambda _: None,
        )

    roles, intents, chats = zip(*cases(TEST_CASES, chance), strict=True)
    with torch.no_grad():
        output = model(torch.tensor([renderer.prompt(c[:-1]) for c in chats]), output_signals=True)
    answers = torch.tensor([renderer.text(chat[-1]["content"])[0] for chat in chats])
    found = {"task": (output.logits[:, -1].argmax(-1) == answers).float().mean().item()}
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    for stream in ("self", "other"):
        features = getattr(output.signals[0], f"{stream}_stream")[:, -1].numpy()
        for fact, labels in (("role", roles), ("intent", intents)):
            found[f"{fact} from {stream}"] = float(cross_val_score(probe, features, labels).mean())
    return found


if __name__ == "__main__":
    for seed in range(3):
        print(f"seed {seed}:", ", ".join(f"{k} {v:.1%}" for k, v in experiment(seed).items()))
