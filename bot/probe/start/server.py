"""Imports the frameworks once, then forks a supervisor for each job that the parent sends."""

import gc
import os
import signal
import socket
from collections.abc import Sequence

from .. import main
from .preload import Preloaded
from .supervisor import supervise


def serve(control_fd: int, cleaner_fd: int, modules: Sequence[str]) -> None:
    """Imports `modules` and those on the first line that the parent sends, then serves jobs.

    The review's scratch folder is removed once nobody holds `cleaner_fd`.
    """
    control = socket.socket(fileno=control_fd)
    # A collection would find nothing and write to every page, so that each fork would need its own copy.
    gc.disable()
    preloaded = Preloaded()
    preloaded.load(modules)
    with control.makefile("rb", buffering=0) as said:
        preloaded.load(said.readline().decode().split())
    preloaded.hide()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(control, 1, 2)[1]:
        if os.fork() == 0:
            control.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            supervise(socket.socket(fileno=fds[0]), fds[1], cleaner_fd, preloaded, main)
        for fd in fds:
            os.close(fd)
    os._exit(0)
