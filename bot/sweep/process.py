"""Starts one probe process and follows it to its end."""

import dataclasses
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from bot.probe import boot
from bot.probe.job import Job
from bot.sweep.events import EVENT, Event

MAX_EVENT_BYTES = 256 * 2**20
MAX_LOG_BYTES = 256 * 2**20
LOG_TAIL_BYTES = 32 * 1024
POLL_SECONDS = 0.03
DUMP_SECONDS = 3


class Stop(Enum):
    """Why a process was ended for it."""

    TIMEOUT = auto()
    BUDGET = auto()
    FLOOD = auto()
    GARBLED = auto()


@dataclasses.dataclass(frozen=True)
class Ending:
    code: int
    stop: Stop | None
    log: str


def run_probe(
    python: Path,
    job: Job,
    cwd: Path,
    env: Mapping[str, str],
    on_event: Callable[[Event], None],
    patience: Callable[[], float],
    give_up: Callable[[], bool],
) -> Ending:
    """`patience` gives the seconds that the step under way may take."""
    events = Path(job.events)
    job_file, log_file = events.with_name("job.json"), events.with_name("log")
    job_file.write_text(json.dumps(dataclasses.asdict(job)))
    with events.open("w+b") as stream, log_file.open("w+b") as log:
        with _started([str(python), boot.__file__, str(job_file)], cwd, env, log) as process:
            try:
                stop = _follow(process, stream, log, on_event, patience, give_up)
            except ValidationError:
                stop = Stop.GARBLED
            if stop is Stop.TIMEOUT:
                # faulthandler answers with the line that the test is stuck on.
                process.send_signal(signal.SIGABRT)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(DUMP_SECONDS)
        log.seek(max(0, _size(log) - LOG_TAIL_BYTES))
        return Ending(process.returncode, stop, log.read().decode(errors="replace"))


@contextmanager
def _started(
    command: list[str], cwd: Path, env: Mapping[str, str], log: BinaryIO
) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(
        command, cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        # A byte on the pipe tells the probe's watchdog that we have cleaned up ourselves.
        process.communicate(b".")


def _follow(
    process: subprocess.Popen[bytes],
    stream: BinaryIO,
    log: BinaryIO,
    on_event: Callable[[Event], None],
    patience: Callable[[], float],
    give_up: Callable[[], bool],
) -> Stop | None:
    pending, last_event = b"", time.monotonic()
    while True:
        ended = process.poll() is not None
        if _size(stream) > MAX_EVENT_BYTES or _size(log) > MAX_LOG_BYTES:
            return Stop.FLOOD
        *lines, pending = (pending + stream.read()).split(b"\n")
        for line in lines:
            on_event(EVENT.validate_json(line))
            last_event = time.monotonic()
        if ended:
            return None
        if give_up():
            return Stop.BUDGET
        if time.monotonic() - last_event > patience():
            return Stop.TIMEOUT
        time.sleep(POLL_SECONDS)


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size
