"""Evaluations with chosen results."""

from pipelines.evaluate.results import Comparison, Evaluation, Exchange, Reply, SplitResult


def gain(low):
    return Comparison(candidate=1, baseline=0, difference=low + 0.1, low=low, high=low + 0.2)


def evaluation(version, validation, test, prompts=30):
    reply = Reply(text="<script>alert(1)</script>", trace="", metrics={"faithfulness": 0})
    lows = {"validation": validation, "test": test}
    return Evaluation(
        candidate_version=version,
        backbone="b",
        judge="j",
        splits={
            s: SplitResult(characters=3, prompts=prompts, metrics={"faithfulness": gain(low)})
            for s, low in lows.items()
        },
        exchanges=[
            Exchange(split="test", name="<b>Ann", query="?", candidate=reply, baseline=reply)
        ],
    )
