"""Forks pytest's process for each count as late as it can, so that the project is imported once."""

import gc
import os
import signal
import socket
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .fork_server import JobRequest
from .handover import SocketName, open_descriptors
from .seeds import Seeds
from .supervisor import fork_supervised, has_children, read_request


class CountForkServer:
    def __init__(self, seeds: Seeds) -> None:
        """Notes the files that are open before pytest starts."""
        self._seeds = seeds
        self._inherited = set(open_descriptors())
        self._log = _identity(2)

    @property
    def can_fork(self) -> bool:
        """Whether it has no thread or child, which forks would lack, and no file that they would share."""
        if sys.platform != "linux" or _threads() > 1 or has_children():
            return False
        opened = set(open_descriptors()) - self._inherited
        return all(_identity(fd) == self._log or _is_capture(fd) or _is_device(fd) for fd in opened)

    def serve(self, job_file: str, on_ready: Callable[[], None]) -> JobRequest | None:
        """Returns in each fork, with its job; or at once, if it cannot serve."""
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                listener.bind(SocketName.COUNTS.path(job_file))
            except OSError:  # the path is too long
                return None
            listener.listen(64)
            renew_seeds, on_child = self._seeds.before_fork(), signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            gc.freeze()
            on_ready()
            line, log = _await_fork(listener)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        request = read_request(line)
        fork_supervised(line)
        signal.signal(signal.SIGCHLD, on_child)
        renew_seeds()
        _move_temporary_files(request["env"]["TMPDIR"])
        self._separate_output(log)
        return request

    def _separate_output(self, log: int) -> None:
        own = {self._log: log}
        for fd in open_descriptors():
            if _is_capture(fd) and _identity(fd) not in own:
                with tempfile.TemporaryFile() as file:
                    own[_identity(fd)] = os.dup(file.fileno())
            if _identity(fd) in own:
                os.dup2(own[_identity(fd)], fd, os.get_inheritable(fd))
        for fd in own.values():
            os.close(fd)


def _threads() -> int:
    """Leaves out that of PyArrow's allocator, which prepares for a fork itself."""
    try:
        names = [each.read_bytes() for each in Path("/proc/self/task").glob("*/comm")]
    except OSError:  # one has just ended
        return _threads()
    return sum(not name.startswith(b"jemalloc_bg") for name in names)


def _move_temporary_files(folder: str) -> None:
    shared = os.environ.get("TMPDIR") or folder
    os.environ["TMPDIR"], tempfile.tempdir = folder, None
    # absltest, which most JAX projects use, names its folder as it loads.
    with suppress(KeyError, AttributeError):
        flag = sys.modules["absl.flags"].FLAGS["test_tmpdir"]
        flag.value = flag.value.replace(shared, folder, 1)


def _await_fork(listener: socket.socket) -> tuple[socket.socket, int]:
    # The project may have set a default.
    listener.settimeout(None)
    while True:
        line = listener.accept()[0]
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
    """Whether it is one of the nameless files in which pytest captures output: in use, or emptied."""
    status = os.fstat(fd)
    is_pytests = not status.st_size or _identity(fd) in (_identity(1), _identity(2))
    return stat.S_ISREG(status.st_mode) and not status.st_nlink and is_pytests


def _is_device(fd: int) -> bool:
    return stat.S_ISCHR(os.fstat(fd).st_mode)
