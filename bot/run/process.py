"""Follows one probe process to its end, and validates its messages."""

import dataclasses
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from typing import BinaryIO, Protocol

from pydantic import TypeAdapter

from bot.probe import protocol
from bot.probe.frameworks import FRAMEWORKS
from bot.run.ranks import RankMessage

_MESSAGES = {each.__name__.encode(): each for each in protocol.Message.__subclasses__()}
# These come while a test hangs too.
_NO_PROGRESS = (
    RankMessage | protocol.Reached | protocol.DependsOn | protocol.ProcessEnded | protocol.Capabilities
)
MAX_MESSAGE_BYTES = 256 * 2**20
MAX_LOG_BYTES = 256 * 2**20
LOG_TAIL_BYTES = 32 * 1024
POLL_SECONDS = 0.02
DUMP_SECONDS = 3


class StopReason(Enum):
    """Why a process is no longer followed, although it has not ended by itself."""

    TIMEOUT = auto()
    BUDGET = auto()
    FLOOD = auto()
    GARBLED = auto()
    DEADLOCK = auto()
    # What was imported ahead does not suit the project's settings.
    STALE_PRELOAD = auto()
    # It has collected the tests, and is left running to be forked for each count.
    SERVES_FORKS = auto()
    # It shares its copy of the tree with other counts, and a test has written into that.
    TREE_WRITTEN = auto()


@dataclasses.dataclass(frozen=True)
class ProbeExit:
    code: int
    stop: StopReason | None
    log: str
    # With STALE_PRELOAD, the variables to set before the import.
    settings: dict[str, str | None] = dataclasses.field(default_factory=dict)


class Listener(Protocol):
    def take(self, message: protocol.Message) -> None: ...

    def stop(self, pid: int | None, quiet_seconds: float) -> StopReason | None:
        """Whether to end the process, which has made no progress for so long."""


class ProbeProcess:
    """A running probe. Its supervisor sends the pid on `line`, and later the exit status."""

    def __init__(self, line: socket.socket, messages: BinaryIO, log: BinaryIO) -> None:
        self._line, self._messages, self._log = line, messages, log
        self._said, self._closed = b"", False
        self._settings: dict[str, str | None] = {}
        line.settimeout(POLL_SECONDS)

    def follow(self, listener: Listener) -> ProbeExit:
        stop = self._follow(listener)
        if stop is StopReason.TIMEOUT and self._pid:
            # faulthandler answers with the line that the test is stuck on.
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGABRT)
            deadline = time.monotonic() + DUMP_SECONDS
            while not self._has_ended and time.monotonic() < deadline:
                self._listen()
        self._log.seek(max(0, _size(self._log) - LOG_TAIL_BYTES))
        code = self._numbers[1] if self._numbers[1:] else -signal.SIGKILL if self._pid else 1
        return ProbeExit(code, stop, self._log.read().decode(errors="replace"), self._settings)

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

    def _follow(self, listener: Listener) -> StopReason | None:
        pending, last_progress = b"", time.monotonic()
        while True:
            self._listen()
            if _size(self._messages) > MAX_MESSAGE_BYTES or _size(self._log) > MAX_LOG_BYTES:
                return StopReason.FLOOD
            *lines, pending = (pending + self._messages.read()).split(b"\n")
            for line in lines:
                if (message := parse(line)) is None:
                    return StopReason.GARBLED
                if isinstance(message, protocol.PreloadStale):
                    self._settings = message.settings
                    return StopReason.STALE_PRELOAD
                if isinstance(message, protocol.ForkServerReady):
                    return StopReason.SERVES_FORKS
                listener.take(message)
                if not isinstance(message, _NO_PROGRESS):
                    last_progress = time.monotonic()
            if self._has_ended:
                return None
            if stop := listener.stop(self._pid, time.monotonic() - last_progress):
                return stop


def parse(line: bytes) -> protocol.Message | None:
    """Gives None for an unknown message, field or framework, and for a value of the wrong type."""
    name, _, fields = line.partition(b" ")
    try:
        message: protocol.Message = _validator(_MESSAGES[name]).validate_json(fields, extra="forbid")
    except (KeyError, ValueError):
        return None
    named = getattr(getattr(message, "outcome", None), "backends", [message])
    return (
        message if all(each.framework in FRAMEWORKS for each in named if hasattr(each, "framework")) else None
    )


_validator: Callable[[type], TypeAdapter[protocol.Message]] = cache(TypeAdapter)


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size
