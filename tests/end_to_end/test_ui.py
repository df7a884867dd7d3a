import json
import os
import signal
import socket
import time
import urllib.error
import urllib.request

import pytest

from pipelines.graph import STAGES

ASSETS = "{ assetNodes { assetKey { path } assetMaterializations(limit: 1) { runId } } }"
LAUNCH = """mutation { launchRun(executionParams: {selector: {
    repositoryLocationName: "assets.definitions", repositoryName: "__repository__",
    jobName: "everything", assetSelection: [{path: ["splits"]}]}}) { __typename } }"""


def query(port, text):
    body, headers = json.dumps({"query": text}).encode(), {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", body, headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)["data"]


def once_materialized(port, name):
    """Each asset's materializations, as soon as `name` has one."""
    for _ in range(180):
        time.sleep(1)
        try:
            nodes = query(port, ASSETS)["assetNodes"]
        except urllib.error.URLError:
            continue
        found = {node["assetKey"]["path"][0]: node["assetMaterializations"] for node in nodes}
        if found.get(name):
            return found
    pytest.fail(f"The UI never showed {name}.")


@pytest.mark.extended
def test_the_ui_shows_a_command_line_run_and_materializes_into_its_workspace(project):
    assert project.run("run", "--select", "characters").returncode == 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ui = project.start("ui", "--port", str(port))
    try:
        assert once_materialized(port, "characters").keys() == STAGES.keys()
        assert query(port, LAUNCH)["launchRun"]["__typename"] == "LaunchRunSuccess"
        once_materialized(port, "splits")
    finally:
        os.killpg(ui.pid, signal.SIGINT)
        ui.communicate()
    assets = project.status()
    assert assets["splits"]["rows"] == assets["characters"]["rows"]
