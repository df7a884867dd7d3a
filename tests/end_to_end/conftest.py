import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(sys.executable).with_name("kskt")


class Project:
    """A folder made by `kskt init`, and the real command run in it."""

    def __init__(self, folder):
        self.folder = folder
        self.workspace = folder / "workspace"
        assert self.run("init", ".", "--profile", "smoke").returncode == 0

    def run(self, *arguments, typed=""):
        return subprocess.run(
            [PROGRAM, *arguments], cwd=self.folder, input=typed, capture_output=True, text=True
        )

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [PROGRAM, *arguments], cwd=self.folder, text=True, start_new_session=True, **pipes
        )

    def status(self):
        return json.loads(self.run("status", "--json").stdout)["assets"]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))
