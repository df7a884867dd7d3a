import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines import progress
from pipelines import settings as kskt_settings
from pipelines.generate import prompts
from pipelines.teacher import batching
from pipelines.teacher.client import Teacher
from pipelines.teacher.prompt import Prompt
from tests import tiny

MODEL = tiny.backbone()
PROMPTS = [value for value in vars(prompts).values() if isinstance(value, Prompt)]
runs = st.lists(st.integers(0, 2), min_size=1, max_size=6)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    scripts=st.lists(st.lists(runs, min_size=1, max_size=4), min_size=1, max_size=6),
    width=st.integers(1, 4),
)
def test_sharing_prefixes_gives_the_logits_of_each_sequence_alone(scripts, width):
    """With three distinct tokens, sequences often share prefixes or are equal."""
    checked = []

    def writer(script):
        so_far = []
        for tokens in script:
            so_far += tokens
            logits = yield tokens
            expected = MODEL(torch.tensor([so_far])).logits[0, -1]
            torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
            checked.append(tokens)

    batching.run(MODEL, map(writer, scripts), width)
    assert len(checked) == sum(map(len, scripts))


def test_a_shared_prefix_is_computed_once_across_batches():
    def writer(last):
        yield [1] * 50 + [last]

    assert batching.run(MODEL, map(writer, range(2, 12)), width=2) == 50 + 10


@pytest.mark.parametrize("prompt", PROMPTS, ids=lambda prompt: prompt.file.stem)
def test_a_prompts_examples_and_blanks_fit_its_schema(prompt):
    assert list(prompt.template.blanks) == list(prompt.answer.model_fields)
    for example in prompt.template.examples:
        assert list(prompt.answer(**example.answer).model_dump()) == list(example.answer)
        assert prompt.messages(example.given, as_json=True)[-1]["content"]


def test_a_users_text_is_not_evaluated_as_a_template():
    variables = {"name": "{{ 6 * 7 }}", "passage": "{% raw %}"}
    assert (
        prompts.STATEMENTS.messages(variables, as_json=False)[-1]["content"]
        == "{{ 6 * 7 }}: {% raw %}"
    )
    assert prompts.STATEMENTS.blanks(variables)["facts"]["opening"] == "{{ 6 * 7 }}"


def test_even_a_random_model_answers_in_the_schema(tmp_path):
    MODEL.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    teacher = Teacher(
        kskt_settings.Teacher(model=str(tmp_path)), tmp_path / "cache", progress.track
    )
    questions = [{"name": name, "profile": "A baker."} for name in ("Ann", "Bo")]
    first = teacher.ask(prompts.DILEMMA_ROLE, questions)
    assert [outcome.answer.value[:14] for outcome in first] == ["Ann cares most", "Bo cares most "]
    assert teacher.ask(prompts.DILEMMA_ROLE, questions) == first
    assert (teacher.usage["teacher_requests"], teacher.usage["cache_hits"]) == (2, 2)
