"""CharacterBench: for each file, the mean score over the highest gold one, times 5."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipelines.evaluate.outside.common import (
    Grader,
    Mark,
    Play,
    files,
    playing,
    records,
    save,
    transcript,
)
from pipelines.settings import Settings
from pipelines.sources.benchmarks import read_characterbench
from pipelines.sources.values import keyed, text

AVERAGED = True


def marks(file: Path, rows: Sequence[Any], scores: Sequence[float | None]) -> list[Mark]:
    highest, metric = _highest(rows), file.stem.removesuffix("_test")
    return [
        Mark(metric, row["character_name"], None if score is None else score / highest * 5)
        for row, score in zip(rows, scores, strict=True)
    ]


def _highest(rows: Sequence[Any]) -> int:
    return max(int(row["annotation_score"]) for row in rows)


def run(path: Path, play: Play, grader: Grader, out: Path, settings: Settings) -> list[Mark]:
    found, language = [], settings.sources.benchmark_language
    for file in files(path, "*_test.json"):
        rows = records(file)
        talks: list[Any] = [
            read_characterbench(keyed(row, "A row"), settings.sources) for row in rows
        ]
        cast = [playing(talk.owner.name, talk.owner.profile) for talk in talks]
        replies = play([(who, talk.turns) for who, talk in zip(cast, talks, strict=True)])
        asked, highest = [], _highest(rows)
        for row, who, talk, reply in zip(rows, cast, talks, replies, strict=True):
            version = row["translation_en"] if language == "en" else row
            version[f"response_{language}"] = reply  # Where the official judge looks for it.
            given = version.get("messages") or {}
            asked.append(
                {
                    "profile": who.profile,
                    "dialogue": transcript(who.name, talk.turns),
                    "reply": reply,
                }
                | {
                    "reference": text(given.get("reference") or given.get("output")),
                    "highest": highest,
                }
                | {"criterion": file.stem.removesuffix("_test").replace("_", " ")}
            )
        save(out / file.name, rows)
        found += marks(file, rows, grader.scores(asked))
    return found
