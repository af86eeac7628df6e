"""The real `ranksweep serve`, as a process of its own, connected to a stand-in."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.standin.waiting import wait_until


def own_folders(github):
    """Settings for a cache that goes with the stand-in, and a folder there that sandboxed tests can read."""
    shown = github.folder / "shown"
    shown.mkdir(exist_ok=True)
    shown.chmod(0o755)
    return {"RANKSWEEP_CACHE_DIR": str(github.folder / "cache"), "RANKSWEEP_SANDBOX_PATHS": str(shown)}


@contextmanager
def serving(github, python=sys.executable, command=("serve",), env=None, paced=True):
    """Yields the process. Its `log` is a path. With no `python`, it builds the project's environment.

    If not `paced`, it is the `serve` of `unpaced.py`.
    """
    log = github.folder / f"service-{github.next_id()}.log"
    # Settings for a real App, or a proxy, in the caller's shell must not reach this one.
    inherited = {k: v for k, v in os.environ.items() if not re.fullmatch(r"(?i)RANKSWEEP_.*|.*_proxy", k)}
    settings = {**inherited, **github.environment, **own_folders(github)}
    settings |= {"RANKSWEEP_PYTHON": str(python or ""), **(env or {})}

    def started():
        if process.poll() is not None:
            raise RuntimeError(f"ranksweep {command[0]} exited with {process.returncode}:\n{log.read_text()}")
        return re.search(r"listening on (\S+/webhook)|reviewing as", log.read_text())

    program = ["-m", "bot", *command] if paced else ["-P", Path(__file__).with_name("unpaced.py")]
    with running([sys.executable, *program], log, cwd=github.folder, env=settings) as process:
        if url := wait_until(started, "the service to start")[1]:
            github.webhooks.url = url
        yield process


@contextmanager
def running(argv, log, **how):
    """Yields the process, whose output goes to its `log`, and stops it afterwards."""
    with log.open("wb") as sink:
        process = subprocess.Popen(argv, stdout=sink, stderr=sink, **how)
    process.log = log
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
