import errno
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from pipelines.core import files, tables
from pipelines.core.errors import RunError
from pipelines.core.workspace import Workspace
from pipelines.graph import STAGES
from pipelines.release import releases, retention
from pipelines.teacher.cache import Cache
from pipelines.teacher.request import Request

DAMAGES = {
    "truncated": lambda file: os.truncate(file, file.stat().st_size // 2),
    "emptied": lambda file: os.truncate(file, 0),
    "deleted": os.unlink,
}


def release_twice(studio):
    studio.run()
    studio.cast["Hobb Underspan"] += " He hums."
    studio.run()
    assert list(releases.every(studio.store)) == [1, 2]


@pytest.mark.extended
@pytest.mark.parametrize("damage", DAMAGES)
def test_whichever_file_is_damaged_it_is_rebuilt_or_named(studio, tmp_path_factory, damage):
    studio.run()
    root, whole = studio.store.root, tmp_path_factory.mktemp("whole") / "workspace"
    shutil.copytree(root, whole)
    versions = {name: build.version for name, build in studio.made.items()}
    del versions["report"]  # It shows what each build cost, which is less the second time.
    paid = studio.teacher.stats()["requests"]

    def loadable(name):
        model = root / releases.model_named(Workspace(root), name)
        assert (model / "model.safetensors").read_bytes() == weights
        assert (model / "config.json").read_text().endswith("}")

    def nothing_to_clean():
        unneeded = retention.unneeded(Workspace(root), None)
        assert all(folder.parent.name == "report" for folder in unneeded)  # Of an earlier decision.

    weights = (studio.store.current_release() / "model.safetensors").read_bytes()
    commands = [nothing_to_clean, lambda: loadable("released"), lambda: loadable("candidate")]
    for name in [f.relative_to(whole) for f in whole.rglob("*") if f.is_file()]:
        is_rare = name.parts[0] != "assets" or name.parts[1] in ("splits", "kskt_rapo")
        if not is_rare and damage != "truncated":  # The other assets are stored as those two are.
            continue
        DAMAGES[damage](root / name)
        slower = [lambda: studio.command("status"), lambda: studio.command("trace", "released")]
        for command in [*commands, *slower * is_rare]:
            try:
                command()
            except RunError as error:
                assert str(root / name) in str(error), name
        try:
            studio.run()
        except RunError as error:  # These are what nothing else records.
            assert name.name in ("workspace.json", "release.json") and str(root / name) in str(
                error
            )
        else:
            assert {n: studio.made[n].version for n in versions} == versions, name
            assert studio.teacher.stats()["requests"] == paid
            for command in commands:
                command()
        if name.parts[0] != "assets":
            shutil.rmtree(root)
            shutil.copytree(whole, root)


def test_clean_keeps_a_model_whose_pointer_is_lost_and_a_lost_release_is_made_again(studio, capsys):
    release_twice(studio)
    before = set(studio.store.root.rglob("*"))
    studio.store.pointer("kskt_sft").write_text("")
    with pytest.raises(RunError, match=r"kskt_sft/current is damaged. `kskt run`"):
        studio.command("clean", "--keep-releases", 1)
    assert set(studio.store.root.rglob("*")) == before

    shutil.rmtree(studio.store.releases / "2")
    assert studio.run() <= {"released_model", "report"}
    assert "releases/2 is missing. Release 1 is current." in capsys.readouterr().err
    assert releases.current(studio.store).candidate == studio.made["kskt_rapo"].version


def test_a_build_is_on_the_disk_before_its_pointer_moves(studio, monkeypatch):
    synced, pointer = [], studio.store.pointer("characters")

    def sync(path):
        synced.append((path.name, pointer.exists() and pointer.read_text()))

    monkeypatch.setattr(files, "sync", sync)
    studio.build(stages=[STAGES["characters"]])
    for name in ("rows.parquet", "quarantine.parquet", "manifest.json", "draft", "characters"):
        assert (name, "none") in synced
    assert synced[-1] == ("characters", studio.made["characters"].fingerprint)


def test_a_full_disk_gives_one_message_and_the_next_run_goes_on(studio, monkeypatch):
    write = tables.write

    def until_full(path, record, rows):
        if "queries" in path.parts:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, record, rows)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"is full .*kskt clean"):
        patch.setattr(tables, "write", until_full)
        studio.run()
    assert not list(studio.store.root.glob("assets/*/draft"))
    assert "statements" not in studio.run()
    assert studio.teacher.stats()["repeated_good_answers"] == 0


@pytest.mark.parametrize("damage", ["end", "middle"])
def test_a_damaged_cache_keeps_what_can_be_read(tmp_path, capsys, damage):
    path = tmp_path / "teacher.sqlite"
    requests = [Request("m", None, [{"content": f"{n} " * 200}], {}, {}, 0, {}) for n in range(400)]
    with closing(Cache(path)) as cache:
        for number, request in enumerate(requests):
            cache.put_answer(request, str(number))
    size = path.stat().st_size
    with path.open("r+b") as stream:
        stream.seek(size // 2 + 100)
        stream.truncate() if damage == "end" else stream.write(b"\xff" * 20_000)

    def answers():
        with closing(Cache(path)) as cache:
            return [cache.answer(request.key) for request in requests]

    if damage == "middle":
        with pytest.raises(RunError, match="Run the same command again"):
            answers()
    found = answers()
    assert all(answer in (None, str(number)) for number, answer in enumerate(found))
    assert sum(map(bool, found)) > (150 if damage == "end" else 360)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_a_model_without_recorded_sizes_is_checked_by_its_own_header(studio):
    studio.run()
    model = studio.store.folder(studio.made["kskt_rapo"])
    assert files.damaged(model, {}) is None
    os.truncate(model / "model.safetensors", (model / "model.safetensors").stat().st_size - 1)
    assert files.damaged(model, {}) == model / "model.safetensors"
    with pytest.raises(RunError, match="no folder /nope"):
        releases.model_named(studio.store, "/nope")


def test_whoever_may_read_a_release_may_read_its_weights(studio):
    studio.run()
    release = studio.store.current_release()
    assert (release / "model.safetensors").stat().st_mode == (release / "README.md").stat().st_mode
