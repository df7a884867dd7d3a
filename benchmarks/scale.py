"""Time and memory of the generation and curation assets: `python benchmarks/scale.py [SIZE...]`.

`kskt run` takes one-line personas, each with a dialogue, through every table that the teacher
writes, against a server on loopback that answers at once. Then one character is edited, one added
and one deleted.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.conftest import FaultyTeacher

PROGRAM = Path(sys.executable).with_name("kskt")
SELECTED = ("training_mix", "relevance_labels", "nli_labels")
SETTINGS = (
    "teacher.model=teacher teacher.concurrency=64 curation.content_filters=false "
    "labels.statements=1 labels.cross_pairs=1 curation.evaluation_sets=['questions.txt']"
)
TRADES = ("baker", "pilot", "nurse", "judge", "miner", "poet", "coach", "clerk")
THINGS = ("kites", "maps", "bees", "clocks", "ferns", "stamps", "drums", "boats")


def person(number, more=""):
    chance, name = random.Random(number), f"Person {number:05}"
    trade, thing = chance.choice(TRADES), chance.choice(THINGS)
    profile = f"{name} is a {trade} who keeps {chance.randrange(2, 99)} {thing}{more}."
    talk = [("user", "What do you do?"), ("assistant", f"I am a {trade}, and I keep {thing}.")]
    messages = [{"role": role, "content": content} for role, content in talk]
    return {"name": name, "profile": profile}, {"character": name, "messages": messages}


def run(folder, server, people):
    """Seconds, peak GB, requests, and the assets."""
    for name, rows in zip(("cast", "talks"), zip(*people, strict=True), strict=True):
        (folder / f"characters/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    arguments = [word for name in SELECTED for word in ("--select", name)]
    for assignment in [f"teacher.base_url={server.url}", *SETTINGS.split()]:
        arguments += ["--set", assignment]
    before, started = server.stats()["requests"], time.perf_counter()
    process = subprocess.Popen([PROGRAM, "run", *arguments], cwd=folder, stdout=sys.stderr)
    _, status, resources = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    assert status == 0
    assets = json.loads(subprocess.check_output([PROGRAM, "status", "--json"], cwd=folder))
    requests = server.stats()["requests"] - before
    return seconds, resources.ru_maxrss * 1024 / 1e9, requests, assets["assets"]


def measure(size):
    server, people = FaultyTeacher("--seconds", 7200), list(map(person, range(size)))
    try:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "characters").mkdir()
            questions = (f"How many {n} ferries cross the river each day?" for n in range(1000))
            (folder / "questions.txt").write_text("\n".join(questions))
            seconds, memory, requests, assets = run(folder, server, people)
            print(
                f"{size} characters: {assets['dilemmas']['rows']} dilemmas, {requests} requests "
                f"({requests / size:.1f} each), {seconds:.0f} s, {memory:.2f} GB",
                flush=True,
            )
            cast = pl.read_parquet(assets["characters"]["path"])
            (gone,) = cast.filter(name=people[1][0]["name"])["id"]
            changed = [person(0, " and hums"), *people[2:], person(size)]
            seconds, memory, requests, assets = run(folder, server, changed)
            tables = (pl.read_parquet(asset["path"]) for asset in assets.values())
            left = sum(
                (t["character_id" if "character_id" in t else "id"] == gone).sum() for t in tables
            )
            print(
                f"  one edited, one added, one deleted: {requests} requests, {seconds:.0f} s, "
                f"{memory:.2f} GB, {left} rows of the deleted one",
                flush=True,
            )
    finally:
        server.stop()


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (800, 8000)):
        measure(size)
