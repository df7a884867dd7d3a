"""How a candidate is measured, and when it is released."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from pipelines.core.settings.section import Section

Suite = Literal["conversation", "conflicts", "dilemmas", "refusal", "general", "internals", "seen"]


class Evaluation(Section):
    judge: str = "facebook/bart-large-mnli"
    """The NLI model that judges. Keep it apart from the labeller and the student."""
    outside_judge: bool = True
    """An outside teacher judges instead. `teacher.tasks.judge_claim.model` picks its model."""
    embedder: str = "sentence-transformers/all-mpnet-base-v2"
    """The sentence embedder that judges beside it. Keep it apart from `persona.retriever`."""
    suites: list[Suite] = ["conversation", "refusal", "general"]
    """Besides facts: conversation, conflicts, dilemmas, refusal, general, internals, seen."""
    conversations: PositiveInt = 1
    """Conversations that each model holds with each character."""
    exchanges: int = Field(default=8, ge=8, le=100)
    """Exchanges in each of them."""
    controls: bool = True
    """Also measure the baseline with examples in its prompt, and cut to its first sentence."""
    brief: bool = False
    """Controls answer only what the gate reads, and training characters hold no conversations."""
    thinking_tokens: NonNegativeInt = 4096
    """A model that was cut off while it thought is asked again, with so many more tokens."""
    key_variable: str = "KSKT_API_KEY"
    """The environment variable that holds the key of an endpoint under test."""
    relevance: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    """The untrained cross-encoder that picks the statements for the judge."""
    statements: PositiveInt = 3
    """Statements the judge checks against a reply."""
    prompts: PositiveInt = 4
    """Most prompts for each validation and test character."""


class Release(Section):
    min_gain: float = 0.0
    """The 95% interval of the gain in faithfulness, on validation characters, must lie above it."""
    min_prompts: PositiveInt = 30
    """With fewer validation prompts, nothing is released: a gain is too easily luck."""
    max_loss: float = 0.0
    """Its faithfulness there may be at most this far below the current release's."""
