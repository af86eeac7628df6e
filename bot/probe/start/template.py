"""Pytest's process as collection ends, if it knows no count yet: each count is then forked from it."""

from __future__ import annotations

import gc
import os
import signal
import socket
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress

from .handover import Door, open_descriptors
from .keeper import fork_kept, has_children, read_request
from .nursery import JobRequest
from .seeds import Seeds


class Template:
    def __init__(self, seeds: Seeds) -> None:
        """Before pytest starts."""
        self._seeds = seeds
        self._inherited = set(open_descriptors())
        self._log = _identity(2)

    @property
    def can_fork(self) -> bool:
        """A fork has no other thread or child, and would share each open file's position with the others."""
        if sys.platform != "linux" or len(os.listdir("/proc/self/task")) > 1 or has_children():
            return False
        opened = set(open_descriptors()) - self._inherited
        return all(_identity(fd) == self._log or _is_capture(fd) or _is_device(fd) for fd in opened)

    def serve(self, job_file: str, on_ready: Callable[[], None]) -> JobRequest | None:
        """Returns in each fork, with its job; or at once, if it cannot serve."""
        with socket.socket(socket.AF_UNIX) as door:
            try:
                door.bind(Door.TEMPLATE.path(job_file))
            except OSError:  # the path is too long
                return None
            door.listen(64)
            renew_seeds, on_child = self._seeds.before_fork(), signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            gc.freeze()
            on_ready()
            line, log = _await_fork(door)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        request = read_request(line)
        fork_kept(line)
        signal.signal(signal.SIGCHLD, on_child)
        renew_seeds()
        _move_temporary_files(request["env"]["TMPDIR"])
        self._part_output(log)
        return request

    def _part_output(self, log: int) -> None:
        own = {self._log: log}
        for fd in open_descriptors():
            if _is_capture(fd) and _identity(fd) not in own:
                with tempfile.TemporaryFile() as file:
                    own[_identity(fd)] = os.dup(file.fileno())
            if _identity(fd) in own:
                os.dup2(own[_identity(fd)], fd, os.get_inheritable(fd))
        for fd in own.values():
            os.close(fd)


def _move_temporary_files(folder: str) -> None:
    shared = os.environ.get("TMPDIR") or folder
    os.environ["TMPDIR"], tempfile.tempdir = folder, None
    # absltest, which most JAX projects use, names its folder as it loads.
    with suppress(KeyError, AttributeError):
        flag = sys.modules["absl.flags"].FLAGS["test_tmpdir"]
        flag.value = flag.value.replace(shared, folder, 1)


def _await_fork(door: socket.socket) -> tuple[socket.socket, int]:
    # The project may have set a default.
    door.settimeout(None)
    while True:
        line = door.accept()[0]
        line.settimeout(None)
        for log in socket.recv_fds(line, 1, 1)[1]:
            if os.fork() == 0:
                return line, log
            os.close(log)
        line.close()


def _identity(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def _is_capture(fd: int) -> bool:
    """Pytest captures output in files without a name, and has emptied them."""
    status = os.fstat(fd)
    return stat.S_ISREG(status.st_mode) and not status.st_nlink and not status.st_size


def _is_device(fd: int) -> bool:
    return stat.S_ISCHR(os.fstat(fd).st_mode)
