"""Supervises one job: forks its probe and its ranks, and ends all their descendants when the job ends."""

import ctypes
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from .fork_server import POLL_SECONDS, ForkServer, JobRequest, reaped
from .handover import SocketName
from .preload import Preloaded

# For the resource tracker of multiprocessing to remove semaphores and shared memory.
TRACKER_SECONDS = 2
_SET_CHILD_SUBREAPER = 36


def supervise(
    line: socket.socket, log: int, cleaner: int, preloaded: Preloaded, main: ModuleType
) -> NoReturn:
    """Reads a request from `line`, sends the probe's pid and later its status, and ends when it shuts."""
    _adopt_orphans()
    try:
        request = read_request(line)
        for stream in (1, 2):
            os.dup2(log, stream)
        os.close(log)
        server = ForkServer(SocketName.SUPERVISOR.path(request["job"]), private=[cleaner, line.fileno()])
        if not request["idle"]:
            server.fork(line.dup(), request, partial(main.probe, request["job"], preloaded))
        server.serve(preloaded.suits, partial(main.child, preloaded), until=[line])
    finally:
        _end_descendants()
        os._exit(0)


def fork_supervised(line: socket.socket) -> None:
    """Returns in a fork, whose supervisor this process becomes."""
    _adopt_orphans()
    server = ForkServer(None, private=[])
    if server.split(line.dup()):
        line.close()
        return
    try:
        server.serve(lambda env: False, lambda: None, until=[line])
    finally:
        _end_descendants()
        os._exit(0)


def read_request(line: socket.socket) -> JobRequest:
    request: JobRequest = json.loads(line.makefile("rb").readline())
    return request


def _adopt_orphans() -> None:
    # Not a session, which would escape the low priority of the review's.
    os.setpgid(0, 0)
    if sys.platform == "linux":
        # torchrun gives each worker a session of its own. Orphans now come to us.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _end_descendants() -> None:
    if sys.platform != "linux":
        os.killpg(0, signal.SIGKILL)
    deadline = time.monotonic() + TRACKER_SECONDS
    # Each death hands us the next generation. To list them, every process is looked at.
    while has_children() and (children := list(_children())):
        for pid in children:
            with suppress(OSError):
                is_tracker = b"resource_tracker" in Path(f"/proc/{pid}/cmdline").read_bytes()
                if not is_tracker or time.monotonic() > deadline:
                    os.kill(pid, signal.SIGKILL)
        time.sleep(POLL_SECONDS)
        list(reaped())


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _children() -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if int(Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(name)
