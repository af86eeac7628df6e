"""Runs one of the project's commands, and leaves no process of it behind."""

import os
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bot.run.process import LOG_TAIL_BYTES, MAX_LOG_BYTES, POLL_SECONDS

# Standard input is a pipe that closes when we die, even by SIGKILL. Whatever reads it then ends the group.
_WATCHED = 'exec 3<&0 </dev/null; ({ read -r _ <&3; kill -KILL 0; } &); exec "$@" 3<&-'


@dataclass(frozen=True)
class CommandExit:
    # None if it was stopped.
    status: int | None
    # The end of what it wrote.
    log: str
    flooded: bool = False

    @property
    def last_words(self) -> str:
        return " ".join(" ".join(self.log.strip().splitlines()[-3:]).split())[-400:] or "it printed nothing"


def shell(script: str) -> list[str]:
    return ["bash", "-e", "-o", "pipefail", "-c", script]


def run_command(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    seconds: float,
    give_up: Callable[[], bool] = bool,
) -> CommandExit:
    # A daemon, such as Bazel's server or a rank of torchrun, leaves the group but keeps its variables.
    mark = f"RANKSWEEP_RUN_{uuid.uuid4().hex}"
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryFile() as log:

        def size() -> int:
            return os.fstat(log.fileno()).st_size

        with subprocess.Popen(
            ["sh", "-c", _WATCHED, "sh", *command],
            cwd=cwd,
            env={**env, mark: "1"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process:
            try:
                while (status := process.poll()) is None:
                    if time.monotonic() > deadline or give_up() or size() > MAX_LOG_BYTES:
                        break
                    time.sleep(POLL_SECONDS)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                _end_marked(mark)
        log.seek(max(0, size() - LOG_TAIL_BYTES))
        return CommandExit(status, log.read().decode(errors="replace"), size() > MAX_LOG_BYTES)


def _end_marked(mark: str) -> None:
    """Kills the command's processes until none is left, so that their devices are free for the next lease."""
    # A process that is stuck in a driver may never go.
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        marked = [each for each in psutil.process_iter() if _has(each, mark)]
        if not marked:
            return
        for process in marked:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(POLL_SECONDS)


def _has(process: psutil.Process, mark: str) -> bool:
    try:
        return mark in process.environ()
    except (psutil.Error, OSError):
        return False
