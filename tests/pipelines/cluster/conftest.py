import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest

from pipelines.cluster import children
from pipelines.cluster.local import private_environment

ROOT = Path(__file__).parents[3]
KEYS = {"accessKey": "for-tests", "secretKey": "for-tests-only"}


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def eventually(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """SeaweedFS. This process's environment gets its keys, and a token for the cluster."""
    weed = shutil.which("weed", path=f"{os.environ['PATH']}:{ROOT / '.venv/seaweedfs/bin'}")
    assert weed, "These tests need SeaweedFS's `weed`. `make test-all` installs it with micromamba."
    folder = tmp_path_factory.mktemp("seaweed")
    identity = {"name": "tests", "credentials": [KEYS], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{s}.port{g}" for s in ("s3", "master", "volume", "filer") for g in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder, "s3": "true"}
    options |= {"s3.config": folder / "s3.json", "s3.port.iceberg": 0, "master.telemetry": "false"}
    options |= {"master.volumeSizeLimitMB": 256, "volume.max": 32} | ports
    with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        flags = [f"-{name}={value}" for name, value in options.items()]
        server = subprocess.Popen([weed, "server", *flags], stdout=log, stderr=log, cwd=folder)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEYS["accessKey"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", KEYS["secretKey"])
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())

        def made():
            with suppress(Exception):
                files = fsspec.filesystem("s3", skip_instance_cache=True)
                files.makedirs("cast", exist_ok=True)
                return files.pipe_file("cast/ready", b"ready") or True

        try:
            eventually(made, server)
            yield "s3://cast"
        finally:
            server.kill()
            server.wait()


@pytest.fixture(scope="module")
def cluster(bucket):
    home, (port,) = Path(tempfile.mkdtemp(prefix="kskt-", dir="/tmp")), free_ports(1)
    environment = private_environment(home) | {"TMPDIR": str(home), "OMP_NUM_THREADS": "1"}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    # A copy, so that the repository is not on the nodes' path ahead of the code that a job ships.
    environment["PYTHONPATH"] = str(home / "path")
    (home / "path").mkdir()
    shutil.copy(ROOT / "tests/two_nodes.py", home / "path")
    head = children.start("two_nodes", [str(home), str(port)], environment, home / "log")
    try:
        eventually((home / "ready").exists, head)
        yield SimpleNamespace(address=f"http://127.0.0.1:{port}", pid=head.pid, storage=bucket)
    finally:
        children.stop(head)
        shutil.rmtree(home, ignore_errors=True)
