"""The sandbox's process 1: drops its privileges, starts the task, and exits when the task does.

When process 1 of a namespace ends, the kernel kills all the others, and none of them can signal it.
"""

import ctypes
import os
import pkgutil
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

NOBODY = 65534
HOME = "/tmp/home"
SCRATCH = ("/tmp", "/dev/shm")
# The outcome cache's folder in /tmp, and where the archive to start it from is mounted.
OUTCOMES, SEED = "outcomes", "/outcomes.tar"
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE = 1, 4


def main(descriptor: str, processes: str, file_size: str, function: str, *arguments: str) -> int:
    # If the host runs out of memory first, the kernel picks these processes before the service.
    Path("/proc/self/oom_score_adj").write_text("1000")
    with suppress(OSError):
        _lower_session_priority()
    _give_up_privileges()
    for kind, wanted in ((resource.RLIMIT_NPROC, processes), (resource.RLIMIT_FSIZE, file_size)):
        _, hard = resource.getrlimit(kind)
        limit = int(wanted) if hard == resource.RLIM_INFINITY else min(int(wanted), hard)
        resource.setrlimit(kind, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.mkdir(HOME)
    service_socket = socket.socket(fileno=int(descriptor))
    _send_descriptors(service_socket)
    if worker := os.fork():
        os._exit(_supervise(worker, service_socket))
    service_socket.close()
    if os.path.exists(SEED):
        unpack(SEED, SCRATCH[0])
    # Call it in this process: exec would make the process traceable again.
    status: int = pkgutil.resolve_name(function)(list(arguments))
    return status


def unpack(archive: str, scratch: str) -> None:
    """Unpacks the outcome cache. Errors are ignored, as a missing file is only a cache miss."""
    command = ["tar", "--extract", "--no-same-owner", "--file", archive, "--directory", scratch]
    subprocess.run(command, env={"PATH": os.defpath}, stderr=subprocess.DEVNULL)


def _lower_session_priority() -> None:
    """With autogroups, `nice` counts only within a session. So this gives the session the same niceness."""
    niceness = min(os.nice(0), 10)
    # The kernel takes ten such changes a second, from the whole host.
    for _ in range(20 if niceness else 0):
        with suppress(BlockingIOError):
            Path("/proc/self/autogroup").write_text(str(niceness))
            return
        time.sleep(0.1)


def _give_up_privileges() -> None:
    if os.getuid() == 0:
        # In a user namespace of its own, a test could mount file systems that no limit counts.
        Path("/proc/sys/user/max_user_namespaces").write_text("0")
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
    prctl = ctypes.CDLL(None).prctl
    # Tests run as the same user, and being undumpable keeps them out of our memory and our stdout, the
    # report. The death signal is set again because changing user cleared it.
    for option, value in ((_PR_SET_DUMPABLE, 0), (_PR_SET_PDEATHSIG, signal.SIGKILL)):
        if prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
            raise OSError(f"prctl {option} was refused")


def _send_descriptors(service_socket: socket.socket) -> None:
    """Sends /proc and the scratch folders to the service, which measures usage from outside."""
    folders = [os.open(path, os.O_RDONLY) for path in ("/proc", *SCRATCH)]
    socket.send_fds(service_socket, [b"."], folders)
    for folder in folders:
        os.close(folder)


def _supervise(worker: int, service_socket: socket.socket) -> int:
    """Reaps children until the task ends, and returns its status. Exits at once if the service dies."""

    def end_with_the_service() -> None:
        try:
            service_socket.recv(1)
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=end_with_the_service).start()
    while True:
        child, status = os.wait()
        if child == worker:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
