"""Helper processes that end with their parent, however it ends.

A child watches its standard input, which the system closes when the parent exits or is killed. It
runs in a session of its own, so Ctrl-C reaches only the parent, which then ends things in order.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 20


def start(
    module: str, arguments: list[str], environment: Mapping[str, str], log: Path
) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        )


def stop(child: subprocess.Popen[bytes]) -> None:
    if child.stdin:
        child.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def parent_gone() -> None:
    """In the child: block until the parent has ended, or has asked for the end."""
    while os.read(0, 1):
        pass


def exit_with_parent() -> None:
    def watch() -> None:
        parent_gone()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
