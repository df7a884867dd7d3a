"""The folder that holds everything a run keeps.

An asset's files lie in `assets/NAME/FINGERPRINT/`, where the fingerprint is the hash of its
`Recipe`. The folder appears by one rename, and `assets/NAME/current` names the one in use. Each
is on the disk before the next is written, and what is read is checked against its manifest.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from pipelines.core import files
from pipelines.core.errors import NO_ROOM, Damaged, RunError, UsageError
from pipelines.core.records import digest

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
ROWS = "rows.parquet"
QUARANTINE = "quarantine.parquet"
CORRECTIONS = "corrections.parquet"
METRICS = "metrics.jsonl"
LOCK = "run.lock"
POINTER = "current"
UNUSED = "none"  # In a pointer until a build is used, so that a missing one is known to be lost.
FINGERPRINT = re.compile("[0-9a-f]{20}")


class Recipe(BaseModel):
    """All that decides a build. Two builds with one recipe are interchangeable."""

    revision: int
    settings: dict[str, Any]  # Only those off their defaults, so that adding a setting is free.
    prompts: dict[str, str]  # Here and below, a hash by name.
    files: dict[str, str]
    inputs: dict[str, str] = {}

    @property
    def fingerprint(self) -> str:
        return digest(self.model_dump())


class Manifest(BaseModel):
    """What made an asset, and what it holds.

    `version` is the hash of its content, and `inputs` has the versions that it was made from.
    A build from before there were revisions has no `recipe`, and a hash for its `code_version`.
    `files` has the size of each, except in a build from before they were recorded.
    """

    asset: str
    fingerprint: str
    version: str
    code_version: str
    inputs: dict[str, str]
    settings: dict[str, Any]
    recipe: Recipe | None = None
    seconds: float
    rows: int | None = None
    quarantined: int | None = None
    complete: bool = True
    details: dict[str, Any] = {}
    files: dict[str, int] = {}

    @property
    def summary(self) -> str:
        if "checkpoint_step" in self.details:
            return f"{self.details['checkpoint_step']} steps"
        if self.rows is None:
            return ""
        quarantined = f", {self.quarantined} quarantined" if self.quarantined else ""
        cost = f", cost {self.details['cost']:.4g}" if self.details.get("cost") else ""
        return f"{self.rows} rows{quarantined}{cost}"


def write_text(path: Path, text: str) -> None:
    """A reader sees the old text or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        files.move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def read_metrics(path: Path, skip: int = 0) -> list[dict[str, Any]]:
    """The finished lines of a training log, which may be growing."""
    steps = []
    for line in path.read_text().split("\n")[skip:-1] if path.exists() else []:
        with suppress(ValueError):  # It was cut short, and then written on.
            steps.append(json.loads(line))
    return steps


def files_digest(paths: Iterable[Path]) -> str:
    hashes = []
    for file in paths:
        with file.open("rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest(hashes)


def folder_version(folder: Path, *others: str) -> str:
    """Without the metrics, whose timings differ between two runs that make the same weights."""
    found = (f for f in folder.rglob("*") if f.is_file() and f.name not in (METRICS, *others))
    return files_digest(sorted(found))


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.marker = root / "workspace.json"
        self.teacher_cache = root / "teacher.sqlite"
        self.split_ledger = root / "splits.json"
        self.releases = root / "releases"
        self.runs = root / "runs"
        self.dagster_home = root / "dagster"
        if self.marker.exists():
            try:
                found = json.loads(self.marker.read_text())["format"]
            except (ValueError, LookupError):
                raise Damaged(self.marker, "Delete it: `kskt run` writes it again.") from None
            if found > FORMAT_VERSION:
                raise RunError(
                    f"{root} has workspace format {found}, and this kskt reads up to "
                    f"{FORMAT_VERSION}. Upgrade kskt."
                )

    @property
    def has_builds(self) -> bool:
        return (self.root / "assets").is_dir()

    def create(self) -> None:
        if self.marker.exists():
            return
        try:
            write_text(self.marker, json.dumps({"format": FORMAT_VERSION}))
        except OSError as error:
            if error.strerror in NO_ROOM:
                raise
            raise UsageError(
                f"Cannot make a workspace at {self.root}: {error.strerror}. "
                "Choose another with --workspace."
            ) from error

    def lock(self, waiting: Callable[[str], None] | None = None) -> AbstractContextManager[Any]:
        """The right to write, until the block or the process ends. With `waiting`, it waits."""
        self.create()
        lock = FileLock(self.root / LOCK)
        try:
            return lock.acquire(timeout=1)  # Long enough for `is_locked` to let go.
        except Timeout:
            if not waiting:
                raise RunError(
                    f"Another run is using {self.root}. Wait for it, or stop it."
                ) from None
        waiting(f"Waiting for the run that is using {self.root}.")
        return lock.acquire()

    def is_locked(self) -> bool:
        if not self.marker.exists():
            return False
        try:
            with FileLock(self.root / LOCK, blocking=False):
                return False
        except Timeout:
            return True

    def folder(self, manifest: Manifest) -> Path:
        return self.root / "assets" / manifest.asset / manifest.fingerprint

    def path(self, manifest: Manifest) -> Path:
        """A table's Parquet file, or the folder of anything else."""
        folder = self.folder(manifest)
        return folder if manifest.rows is None else folder / ROWS

    def training_folder(self, asset: str, fingerprint: str) -> Path:
        """Checkpoints and metrics of an unfinished training run."""
        return self.root / "training" / asset / fingerprint

    def clear_training(self, asset: str) -> None:
        shutil.rmtree(self.root / "training" / asset, ignore_errors=True)

    def training_progress(self, asset: str) -> dict[str, Any]:
        """The latest metrics of the asset's unfinished training run, if there is one."""
        logs = sorted((self.root / "training" / asset).glob(f"*/{METRICS}"), key=os.path.getmtime)
        steps = read_metrics(logs[-1]) if logs else []
        return steps[-1] if steps else {}

    def pointer(self, asset: str) -> Path:
        return self.root / "assets" / asset / POINTER

    def fingerprints(self, asset: str) -> list[str]:
        """Of every stored build, whole or not."""
        folders = self.pointer(asset).parent.glob("[!.]*/")
        return sorted(folder.name for folder in folders if folder.name != "draft")

    def read(self, asset: str, fingerprint: str) -> Manifest:
        """Raises unless the build is whole."""
        folder, pointer = self.pointer(asset).with_name(fingerprint), self.pointer(asset)
        broken: Path | None = folder / MANIFEST
        with suppress(FileNotFoundError, ValueError):
            manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
            path = self.path(manifest)
            if not (broken := files.damaged(folder, manifest.files) if path.exists() else path):
                return manifest
        assert broken
        if pointer.exists() and pointer.read_bytes().strip() == fingerprint.encode():
            raise Damaged(broken, f"`kskt run` builds {asset} again.")
        raise Damaged(broken, f"It is of an earlier build. Restore it, or delete {folder}.")

    def find(self, asset: str, fingerprint: str) -> Manifest | None:
        """A damaged build is as good as none."""
        with suppress(Damaged):
            return self.read(asset, fingerprint)
        return None

    def current(self, asset: str) -> Manifest | None:
        """None if nothing has been built. Raises if something has, and it cannot be had."""
        pointer = self.pointer(asset)
        named = pointer.read_text(errors="replace").strip() if pointer.exists() else ""
        if FINGERPRINT.fullmatch(named) or named in self.fingerprints(asset):
            return self.read(asset, named)
        if named == UNUSED or not self.fingerprints(asset):
            return None
        raise Damaged(pointer, "`kskt run` writes it again.")

    def usable(self, asset: str) -> Manifest | None:
        """As `current`, for those that would rebuild it."""
        with suppress(Damaged):
            return self.current(asset)
        return None

    def builds(self, asset: str) -> list[Manifest]:
        """Every whole build of the asset, the current one first."""
        found = (self.find(asset, fingerprint) for fingerprint in self.fingerprints(asset))
        current = self.usable(asset)
        return sorted(filter(None, found), key=lambda build: build != current)

    def with_version(self, asset: str, version: str) -> Manifest | None:
        return next((build for build in self.builds(asset) if build.version == version), None)

    def release_numbers(self) -> list[int]:
        return sorted(int(f.name) for f in self.releases.glob("*/") if f.name.isdecimal())

    def current_release(self) -> Path | None:
        pointer, numbers = self.releases / POINTER, self.release_numbers()
        if not pointer.exists() and not numbers:
            return None
        named = pointer.read_text(errors="replace").strip() if pointer.exists() else ""
        if named in map(str, numbers):
            return self.releases / named
        remedy = "`kskt run` goes on from the latest release that is kept."
        raise Damaged(self.releases / named if named.isdecimal() else pointer, remedy)

    def draft(self, asset: str) -> Path:
        """An empty folder to build the asset in."""
        folder = self.pointer(asset).with_name("draft")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if not self.fingerprints(asset):
            write_text(self.pointer(asset), UNUSED)
            files.sync(self.root / "assets")
        return folder

    def keep(self, draft: Path, manifest: Manifest) -> None:
        """It records the files' sizes in the manifest."""
        manifest.files = files.sizes(draft, MANIFEST, METRICS)
        (draft / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
        files.share_weights(draft, like=MANIFEST)
        files.remove(self.folder(manifest))
        files.move(draft, self.folder(manifest))

    def amend(self, manifest: Manifest) -> None:
        """Writes the manifest of a stored build again, after its files have been changed."""
        manifest.files = files.sizes(self.folder(manifest), MANIFEST, METRICS)
        write_text(self.folder(manifest) / MANIFEST, manifest.model_dump_json(indent=2))

    def use(self, manifest: Manifest) -> None:
        if self.usable(manifest.asset) != manifest:
            write_text(self.pointer(manifest.asset), manifest.fingerprint)

    def discard(self, manifest: Manifest) -> None:
        if self.usable(manifest.asset) == manifest:
            write_text(self.pointer(manifest.asset), UNUSED)
        files.remove(self.folder(manifest))
