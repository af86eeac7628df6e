"""Follows one probe process to its end."""

import dataclasses
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import BinaryIO, Protocol

from pydantic import ValidationError

from bot.run.events import EVENT, Event, Offered, RankEvent, Stale
from bot.run.usage import Covered, Used

MAX_EVENT_BYTES = 256 * 2**20
MAX_LOG_BYTES = 256 * 2**20
LOG_TAIL_BYTES = 32 * 1024
POLL_SECONDS = 0.02
DUMP_SECONDS = 3


class Stop(Enum):
    """Why a process was ended for it."""

    TIMEOUT = auto()
    BUDGET = auto()
    FLOOD = auto()
    GARBLED = auto()
    # Its ranks can never finish.
    STUCK = auto()
    # What was imported ahead does not suit it.
    STALE = auto()
    # It has become a template.
    OFFERED = auto()
    # It shares its tree with other counts, and some test has written into it.
    CROWDED = auto()


@dataclasses.dataclass(frozen=True)
class Ending:
    code: int
    stop: Stop | None
    log: str
    # With STALE, the variables to set before the import.
    settings: dict[str, str | None] = dataclasses.field(default_factory=dict)


class Follower(Protocol):
    def take(self, event: Event) -> None: ...

    def stop(self, pid: int | None, quiet_seconds: float) -> Stop | None:
        """Whether to end the process, which has made no progress for so long."""


class Probe:
    """The keeper says the pid, and later the exit status."""

    def __init__(self, line: socket.socket, events: BinaryIO, log: BinaryIO) -> None:
        self._line, self._events, self._log = line, events, log
        self._said, self._closed = b"", False
        self._settings: dict[str, str | None] = {}
        line.settimeout(POLL_SECONDS)

    def follow(self, follower: Follower) -> Ending:
        try:
            stop = self._follow(follower)
        except ValidationError:
            stop = Stop.GARBLED
        if stop is Stop.TIMEOUT and self._pid:
            # faulthandler answers with the line that the test is stuck on.
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGABRT)
            self._wait(lambda: self._has_ended, DUMP_SECONDS)
        self._log.seek(max(0, _size(self._log) - LOG_TAIL_BYTES))
        code = self._numbers[1] if self._numbers[1:] else -signal.SIGKILL if self._pid else 1
        return Ending(code, stop, self._log.read().decode(errors="replace"), self._settings)

    @property
    def has_started(self) -> bool:
        return self._pid is not None

    @property
    def _numbers(self) -> list[int]:
        return [int(line) for line in self._said.split(b"\n")[:-1]]

    @property
    def _pid(self) -> int | None:
        return next(iter(self._numbers), None)

    @property
    def _has_ended(self) -> bool:
        return self._closed or len(self._numbers) > 1

    def _listen(self) -> None:
        try:
            heard = self._line.recv(64)
        except TimeoutError:
            return
        except OSError:
            heard = b""
        self._said, self._closed = self._said + heard, not heard

    def _wait(self, is_done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline:
            self._listen()

    def _follow(self, follower: Follower) -> Stop | None:
        pending, last_progress = b"", time.monotonic()
        while True:
            self._listen()
            if _size(self._events) > MAX_EVENT_BYTES or _size(self._log) > MAX_LOG_BYTES:
                return Stop.FLOOD
            *lines, pending = (pending + self._events.read()).split(b"\n")
            for event in map(EVENT.validate_json, lines):
                if isinstance(event, Stale):
                    self._settings = event.settings
                    return Stop.STALE
                if isinstance(event, Offered):
                    return Stop.OFFERED
                follower.take(event)
                if not isinstance(event, RankEvent | Used | Covered):
                    last_progress = time.monotonic()
            if self._has_ended:
                return None
            if stop := follower.stop(self._pid, time.monotonic() - last_progress):
                return stop


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size
