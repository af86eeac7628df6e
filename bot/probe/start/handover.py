"""Hands a new rank's command to a fork server that has the frameworks loaded, and waits for it to end.

Eight ranks that each import PyTorch take twenty seconds of CPU and 2 GB. The test still has a child of
its own, which passes on signals and ends as the fork does.
"""

import json
import os
import re
import signal
import socket
import sys
from contextlib import suppress
from enum import Enum

JOB_VARIABLE = "RANKSWEEP_JOB"
# Set in the processes of a launch line: to "first" in those that the probe itself starts.
SCRIPT_VARIABLE = "RANKSWEEP_SCRIPT"
HOST_VARIABLE = "RANKSWEEP_HOST"
SEED_VARIABLE, ANY_SEED = "PYTHONHASHSEED", "random"
_HAS_SEED = "RANKSWEEP_HAS_SEED"
MAX_FDS = 64
_LAUNCHER = re.compile(r"torchrun|torch\.distributed|accelerate|deepspeed")
_HARMLESS_FLAGS = ("-u", "-B")
_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


class SocketName(Enum):
    """The fork servers of a job."""

    # Has the test modules loaded, as a process of `multiprocessing` would load them.
    RANKS = "ranks"
    # Has only the frameworks loaded.
    SUPERVISOR = "main"
    # Has collected the tests, and forks a whole job for each count.
    COUNTS = "counts"

    def path(self, job_file: str) -> str:
        return os.path.join(os.path.dirname(job_file), self.value)


def hand_over(prefix: str) -> None:
    """Returns only if this process must run its command itself."""
    if os.environ.pop(_HAS_SEED, ""):
        os.environ[SEED_VARIABLE] = ANY_SEED
        return
    argv = sys.orig_argv[1:]
    while argv and argv[0] in _HARMLESS_FLAGS:
        del argv[0]
    start = " ".join(argv[:2])
    is_plain = argv and (argv[0] in ("-c", "-m") or os.path.isfile(argv[0]))
    is_spawned = start.startswith(("-c from multiprocessing.spawn", "-c from multiprocessing.forkserver"))
    if os.environ.get(SEED_VARIABLE) == ANY_SEED:
        # With no launcher, as under JAX, a launch line's process is its host's only rank.
        rank = HOST_VARIABLE if os.environ.get(SCRIPT_VARIABLE) == "first" else "RANK"
        _start_with_own_seed(is_first_rank=os.environ.get(rank) == "0" and not is_spawned)
    is_rank = (
        is_spawned or {"RANK", "LOCAL_RANK", SCRIPT_VARIABLE} & os.environ.keys() or _LAUNCHER.search(start)
    )
    fds = open_descriptors()
    if is_plain and is_rank and sys.prefix == prefix and len(fds) <= MAX_FDS:
        for listener in [SocketName.RANKS, SocketName.SUPERVISOR] if is_spawned else [SocketName.SUPERVISOR]:
            with socket.socket(socket.AF_UNIX) as line, suppress(OSError):
                line.connect(listener.path(os.environ[JOB_VARIABLE]))
                _ask(line, argv, fds)


def _start_with_own_seed(is_first_rank: bool) -> None:
    """A fork would share its server's seed. Numbers in turn, unlike random ones, give the same run again.

    The first rank keeps the sweep's seed, so that it can be compared with the sweep's.
    """
    with open(os.path.join(os.path.dirname(os.environ[JOB_VARIABLE]), "hash-seeds"), "ab", 0) as taken:
        taken.write(b".")
        seed = 0 if is_first_rank else taken.tell()
    os.execve(sys.executable, sys.orig_argv, {**os.environ, SEED_VARIABLE: str(seed), _HAS_SEED: "1"})


def _ask(line: socket.socket, argv: list[str], fds: list[int]) -> None:
    socket.send_fds(line, [b"."], fds)
    request = {"argv": argv, "env": dict(os.environ), "cwd": os.getcwd(), "fds": fds}
    line.sendall(json.dumps(request).encode() + b"\n")
    replies = line.makefile("rb")
    if not (reply := replies.readline()):
        return
    for name in _PASSED_ON:
        signal.signal(signal.Signals[name], lambda number, frame: _pass_on(int(reply), number))
    for fd in fds:
        os.close(fd)
    status = int(replies.readline() or -signal.SIGKILL)
    if status < 0:
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def _pass_on(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def open_descriptors() -> list[int]:
    fds = []
    for fd in map(int, os.listdir("/dev/fd")):
        # One of them was the listing's own.
        with suppress(OSError):
            os.fstat(fd)
            fds.append(fd)
    return fds
