"""The real `ranksweep serve`, as a process of its own, connected to a stand-in."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

from tests.standin.waiting import wait_until


@contextmanager
def serving(github, python=sys.executable, command=("serve",), env=None):
    """Yields the process. `python` is the project's interpreter; the log is the process's `log` path."""
    log = github.folder / f"service-{github.next_id()}.log"
    # Settings for a real App, or a proxy, in the caller's shell must not reach this one.
    inherited = {k: v for k, v in os.environ.items() if not re.fullmatch(r"(?i)RANKSWEEP_.*|.*_proxy", k)}
    settings = {**inherited, **github.environment, "RANKSWEEP_PYTHON": str(python), **(env or {})}
    with log.open("wb") as sink:
        argv = [sys.executable, "-m", "bot", *command]
        process = subprocess.Popen(argv, cwd=github.folder, env=settings, stdout=sink, stderr=sink)
    process.log = log

    def started():
        if process.poll() is not None:
            raise RuntimeError(f"ranksweep {command[0]} exited with {process.returncode}:\n{log.read_text()}")
        return re.search(r"listening on (\S+)\n|reviewing as", log.read_text())

    try:
        if url := wait_until(started, "the service to start")[1]:
            github.webhooks.url = url
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
