"""What an evaluation and a release decision hold. Reading them needs no model."""

from pathlib import Path

from pydantic import BaseModel

from pipelines.records import SplitName

EVALUATION_FILE = "evaluation.json"
METRICS = {
    "faithfulness": "Faithfulness, by the judge",
    "reward": "Training reward",
    "recitation": "Words recited from the profile",
    "third_person": "Replies in the third person",
    "repetition": "Repetition",
    "well_formed_trace": "Replies with a Psy-CoT trace",
    "words": "Words in a reply",
}


class Comparison(BaseModel):
    """`low` and `high` bound the 95% interval of the difference."""

    candidate: float
    baseline: float
    difference: float
    low: float
    high: float

    @property
    def summary(self) -> str:
        return f"{self.difference:+.2f} [{self.low:+.2f}, {self.high:+.2f}]"


class Reply(BaseModel):
    text: str
    trace: str
    metrics: dict[str, float]


class Exchange(BaseModel):
    split: SplitName
    name: str
    query: str
    candidate: Reply
    baseline: Reply


class SplitResult(BaseModel):
    characters: int
    prompts: int
    metrics: dict[str, Comparison]


class Evaluation(BaseModel):
    candidate_version: str
    backbone: str
    judge: str
    splits: dict[SplitName, SplitResult]
    exchanges: list[Exchange]

    @classmethod
    def read(cls, folder: Path) -> "Evaluation":
        return cls.model_validate_json((folder / EVALUATION_FILE).read_bytes())

    @property
    def verdict(self) -> str:
        test = self.splits["test"]
        gain = test.metrics["faithfulness"]
        finding = "not shown to be more faithful than"
        if gain.low > 0 or gain.high < 0:
            finding = "more faithful than" if gain.low > 0 else "less faithful than"
        return (
            f"On {test.characters} unseen characters and {test.prompts} prompts, "
            f"the candidate is {finding} its backbone: {gain.summary}."
        )
