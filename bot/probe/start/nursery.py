"""Forks processes for those who ask at a socket, and tells each asker how its process ended."""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TypedDict

from .handover import MAX_FDS
from .impersonate import impersonate

POLL_SECONDS = 0.01


class Request(TypedDict):
    env: dict[str, str]
    cwd: str


class JobRequest(Request):
    job: str
    # The probe is forked from a template, and this keeper is only to start its ranks.
    idle: bool


class Nursery:
    def __init__(self, door: str | None, private: list[int]) -> None:
        """`private` holds descriptors that no child may keep."""
        self._door, self._private = socket.socket(socket.AF_UNIX), private
        self._askers: dict[int, socket.socket] = {}
        self._started_with = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        # A path that is too long for a socket only makes ranks start slowly.
        with suppress(OSError):
            if door:
                self._door.bind(door)
                self._door.listen(64)

    def serve(
        self,
        suits: Callable[[Mapping[str, str]], bool],
        prepare: Callable[[], None],
        until: list[socket.socket],
    ) -> None:
        """Runs the command of each stub whose environment `suits`, after `prepare`."""
        doors = [self._door] if self._door.getsockname() else []
        while True:
            wait = POLL_SECONDS if self._askers else None
            ready = select.select([*until, *doors, *self._askers.values()], [], [], wait)[0]
            if any(each in ready for each in until):
                return
            # A stub says nothing after its request, so it has been killed.
            for pid in [pid for pid, asker in self._askers.items() if asker in ready]:
                self._askers.pop(pid).close()
                os.kill(pid, signal.SIGKILL)
            if self._door in ready:
                with suppress(OSError, ValueError):
                    self._admit(self._door.accept()[0], suits, prepare)
            for pid, status in reaped():
                if asker := self._askers.pop(pid, None):
                    _tell(asker, status)

    def _admit(
        self, stub: socket.socket, suits: Callable[[Mapping[str, str]], bool], prepare: Callable[[], None]
    ) -> None:
        fds = socket.recv_fds(stub, 1, MAX_FDS)[1]
        request = json.loads(stub.makefile("rb").readline())
        if suits(request["env"]):
            files = dict(zip(request["fds"], fds, strict=True))
            self.fork(stub, request, partial(impersonate, request["argv"], files, prepare))
        for fd in fds:
            os.close(fd)

    def split(self, asker: socket.socket) -> bool:
        """True in the new process."""
        if pid := os.fork():
            self._askers[pid] = asker
            _tell(asker, pid)
            return False
        for each in (self._door, asker, *self._askers.values()):
            each.close()
        for fd in self._private:
            os.close(fd)
        return True

    def fork(self, asker: socket.socket, request: Request, run: Callable[[], None]) -> None:
        if not self.split(asker):
            return
        try:
            self._become(request)
            run()
        except SystemExit as complaint:
            print(complaint, file=sys.stderr, flush=True)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _become(self, request: Request) -> None:
        env = request["env"]
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(env)
        tempfile.tempdir = None
        path = [os.path.abspath(entry) for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
        sys.path[:] = [*path, *(entry for entry in sys.path if entry not in self._started_with)]


def reaped() -> Iterator[tuple[int, int]]:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])


def _tell(asker: socket.socket, number: int) -> None:
    with suppress(OSError):
        asker.sendall(b"%d\n" % number)
