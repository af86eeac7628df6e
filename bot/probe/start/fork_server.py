"""Forks a process for each client of a socket, and tells the client how it ended."""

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
from .run_as_python import run_as_python

POLL_SECONDS = 0.01


class ProcessRequest(TypedDict):
    env: dict[str, str]
    cwd: str


class JobRequest(ProcessRequest):
    job: str
    # The probe is forked from the process that collected the tests. This supervisor only starts its ranks.
    idle: bool


class ForkServer:
    def __init__(self, listener: str | None, private: list[int]) -> None:
        """`private` holds descriptors that no child may keep."""
        self.listener, self._private = socket.socket(socket.AF_UNIX), private
        self._clients: dict[int, socket.socket] = {}
        self._started_with = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        # A path that is too long for a socket only makes ranks start slowly.
        with suppress(OSError):
            if listener:
                self.listener.bind(listener)
                self.listener.listen(64)

    def serve(
        self,
        suits: Callable[[Mapping[str, str]], bool],
        prepare: Callable[[], None],
        until: list[socket.socket],
    ) -> None:
        """Runs the command of each client whose environment `suits`, after `prepare`."""
        listeners = [self.listener] if self.listener.getsockname() else []
        while True:
            wait = POLL_SECONDS if self._clients else None
            ready = select.select([*until, *listeners, *self._clients.values()], [], [], wait)[0]
            if any(each in ready for each in until):
                return
            # A client says nothing after its request, so it has been killed.
            for pid in [pid for pid, client in self._clients.items() if client in ready]:
                self._clients.pop(pid).close()
                os.kill(pid, signal.SIGKILL)
            if self.listener in ready:
                with suppress(OSError, ValueError):
                    self._admit(self.listener.accept()[0], suits, prepare)
            for pid, status in reaped():
                if client := self._clients.pop(pid, None):
                    _tell(client, status)

    def _admit(
        self, client: socket.socket, suits: Callable[[Mapping[str, str]], bool], prepare: Callable[[], None]
    ) -> None:
        fds = socket.recv_fds(client, 1, MAX_FDS)[1]
        request = json.loads(client.makefile("rb").readline())
        if suits(request["env"]):
            files = dict(zip(request["fds"], fds, strict=True))
            self.fork(client, request, partial(run_as_python, request["argv"], files, prepare))
        for fd in fds:
            os.close(fd)

    def split(self, client: socket.socket) -> bool:
        """Forks for a client, and returns True in the new process."""
        if pid := os.fork():
            self._clients[pid] = client
            _tell(client, pid)
            return False
        for each in (self.listener, client, *self._clients.values()):
            each.close()
        for fd in self._private:
            os.close(fd)
        return True

    def fork(self, client: socket.socket, request: ProcessRequest, run: Callable[[], None]) -> None:
        if not self.split(client):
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

    def _become(self, request: ProcessRequest) -> None:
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


def _tell(client: socket.socket, number: int) -> None:
    with suppress(OSError):
        client.sendall(b"%d\n" % number)
