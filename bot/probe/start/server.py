"""Imports the frameworks once, then forks a keeper for each job that the sweep sends."""

from __future__ import annotations

import gc
import os
import signal
import socket
from collections.abc import Sequence

from .. import main
from .keeper import keep
from .preload import Preloaded


def serve(control_fd: int, janitor_fd: int, modules: Sequence[str]) -> None:
    """The sweep first sends a line with more modules.

    Its scratch folder is removed once nobody holds `janitor_fd`.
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
            keep(socket.socket(fileno=fds[0]), fds[1], janitor_fd, preloaded, main)
        for fd in fds:
            os.close(fd)
    os._exit(0)
