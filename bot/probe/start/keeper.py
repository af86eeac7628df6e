"""One job's keeper: forks its probe and its ranks, and ends all their descendants, whatever ends the job."""

from __future__ import annotations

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

from .handover import Door
from .nursery import POLL_SECONDS, JobRequest, Nursery, reaped
from .preload import Preloaded

# For the resource tracker of multiprocessing to remove semaphores and shared memory.
TRACKER_SECONDS = 2
_SET_CHILD_SUBREAPER = 36


def keep(line: socket.socket, log: int, janitor: int, preloaded: Preloaded, main: ModuleType) -> NoReturn:
    """The sweep sends a request on `line`, is told the probe's pid and then its status, and shuts it."""
    _take_charge()
    try:
        request = read_request(line)
        for stream in (1, 2):
            os.dup2(log, stream)
        os.close(log)
        nursery = Nursery(Door.KEEPER.path(request["job"]), private=[janitor, line.fileno()])
        if not request["idle"]:
            nursery.fork(line.dup(), request, partial(main.probe, request["job"], preloaded))
        nursery.serve(preloaded.suits, partial(main.child, preloaded), until=[line])
    finally:
        _end_descendants()
        os._exit(0)


def fork_kept(line: socket.socket) -> None:
    """Returns in a fork, whose keeper this process becomes."""
    _take_charge()
    nursery = Nursery(None, private=[])
    if nursery.split(line.dup()):
        line.close()
        return
    try:
        nursery.serve(lambda env: False, lambda: None, until=[line])
    finally:
        _end_descendants()
        os._exit(0)


def read_request(line: socket.socket) -> JobRequest:
    request: JobRequest = json.loads(line.makefile("rb").readline())
    return request


def _take_charge() -> None:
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
