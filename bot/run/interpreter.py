"""The project's interpreter for one review: its fork servers, and the scratch folder of all its jobs."""

import json
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self

from bot.probe import boot
from bot.probe.start.fork_server import JobRequest
from bot.run.environment import probe_environment
from bot.run.speedups.preload import FIRST, PreloadSpec

# Each holds a framework in memory.
MAX_SERVERS = 3
CLEAN_UP_SECONDS = 30
# Removes the scratch folder once the review and every supervisor have closed its input, even after a SIGKILL.
_CLEANER = 'cat; chmod -R u+rwX "$0"; rm -rf "$0"'


@dataclass(frozen=True)
class _Server:
    process: subprocess.Popen[bytes]
    control: socket.socket
    env: Mapping[str, str]

    def load(self, modules: Sequence[str]) -> Self:
        """Has it import these too, once, before its first job."""
        with suppress(OSError):
            self.control.sendall(" ".join(modules).encode() + b"\n")
        return self

    def close(self) -> None:
        """Ends it. The jobs that it has forked go on."""
        self.control.close()
        self.process.kill()
        self.process.wait()


@contextmanager
def request(
    line: socket.socket, job_file: Path, cwd: Path, env: Mapping[str, str], idle: bool = False
) -> Iterator[None]:
    """Has a supervisor run a job, and at the end waits until it has ended all of its processes."""
    try:
        with suppress(OSError):
            asked = JobRequest(job=str(job_file), cwd=str(cwd), env=dict(env), idle=idle)
            line.sendall(json.dumps(asked).encode() + b"\n")
        yield
    finally:
        with suppress(OSError):
            line.shutdown(socket.SHUT_WR)
            line.settimeout(CLEAN_UP_SECONDS)
            while line.recv(4096):
                pass


class Interpreter:
    def __init__(self, python: Path) -> None:
        self.python = python
        self._lock = threading.RLock()
        self._servers: dict[PreloadSpec, _Server] = {}
        self._early: _Server | None = None
        # What each batch of files has turned out to need, for later sweeps of them.
        self.preloads: dict[str, PreloadSpec] = {}
        # Tests and files that run only with no simulated GPUs.
        self.without_gpus: set[str] = set()
        # Files whose tests write into the tree, so that each count needs its own.
        self.writers: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for server in filter(None, (*self._servers.values(), self._early)):
            server.close()
        if "_cleaner" in vars(self):
            with suppress(subprocess.TimeoutExpired):
                self._cleaner[1].communicate(timeout=CLEAN_UP_SECONDS)

    @cached_property
    def _cleaner(self) -> tuple[Path, subprocess.Popen[bytes]]:
        folder = Path(tempfile.mkdtemp(prefix="ranksweep-")).resolve()
        (folder / "store").mkdir()
        return folder, subprocess.Popen(
            ["/bin/sh", "-c", _CLEANER, folder],
            env={"PATH": os.defpath},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def start_early(self) -> None:
        """Has a server import pytest while the review finds out what else it needs."""
        folder = self._cleaner[0]
        env = probe_environment(os.environ, {}, self.python, folder, "", folder)
        self._early = self._start((FIRST,), folder, self._shared(PreloadSpec(), env), subprocess.DEVNULL)

    @property
    def store(self) -> Path:
        """The folder for the code that the probes compile."""
        with self._lock:
            return self._cleaner[0] / "store"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with self._lock:
            folder = self._cleaner[0]
        with tempfile.TemporaryDirectory(prefix="", dir=folder, ignore_cleanup_errors=True) as name:
            yield Path(name)

    @contextmanager
    def job(
        self,
        preload: PreloadSpec,
        job_file: Path,
        cwd: Path,
        env: Mapping[str, str],
        log: BinaryIO,
        idle: bool,
    ) -> Iterator[socket.socket]:
        """Starts a job, and gives a socket to its supervisor. On exit, all of its processes have ended."""
        line, theirs = socket.socketpair()
        with line:
            with theirs, self._lock:
                is_preloaded = bool(preload.modules)
                server = (
                    self._preloaded(preload, env) if is_preloaded else self._start((), cwd, env, log).load(())
                )
                # A server that has died shows as a line that is closed.
                with suppress(OSError):
                    socket.send_fds(server.control, [b"."], [theirs.fileno(), log.fileno()])
            try:
                with request(line, job_file, cwd, env, idle):
                    yield line
            finally:
                if not is_preloaded:
                    server.close()

    def _shared(self, preload: PreloadSpec, env: Mapping[str, str]) -> dict[str, str]:
        """Gives a job's environment, less what names its own scratch folder."""
        folder = str(self._cleaner[0])
        path = [entry for entry in env["PYTHONPATH"].split(os.pathsep) if not entry.startswith(folder)]
        own = {"PYTHONPATH": os.pathsep.join(path), "TMPDIR": folder, "PWD": folder}
        return preload.applied_to({**env, **own})

    def _preloaded(self, preload: PreloadSpec, env: Mapping[str, str]) -> _Server:
        server = self._servers.pop(preload, None)
        if server is None:
            given, early, self._early = self._shared(preload, env), self._early, None
            if early and early.env != given:
                early.close()
                early = None
            server = early or self._start((FIRST,), self._cleaner[0], given, subprocess.DEVNULL)
            server.load([module for module in preload.modules if module != FIRST])
        self._servers[preload] = server
        if len(self._servers) > MAX_SERVERS:
            self._servers.pop(next(iter(self._servers))).close()
        return server

    def _start(
        self, modules: tuple[str, ...], cwd: Path, env: Mapping[str, str], log: BinaryIO | int
    ) -> _Server:
        control, theirs = socket.socketpair()
        hold = self._cleaner[1].stdin
        assert hold
        fds = (theirs.fileno(), hold.fileno())
        with theirs:
            process = subprocess.Popen(
                [self.python, boot.__file__, *map(str, fds), *modules],
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=fds,
                process_group=0,
            )
        return _Server(process, control, env)
