"""Asks a probe that has collected the tests for a fork at each count. The forks share its tree."""

import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bot.probe.start.handover import SocketName
from bot.run.interpreter import request
from bot.run.speedups.preload import PreloadSpec

# Looking for writes takes at most this share of a core.
LOOKING_SHARE = 0.02


class ForkServerClient:
    def __init__(self, job_file: Path, preload: PreloadSpec, held: ExitStack) -> None:
        """`held` ends the process and removes its scratch folder."""
        self.root, self.preload, self.close = job_file.with_name("tree"), preload, held.close
        self._address = SocketName.COUNTS.path(str(job_file))
        self._shared = self.root, job_file.with_name("tmp")
        self._pristine, self._next_look = self._digest(), 0.0
        self.is_spoilt = False

    @contextmanager
    def job(
        self, job_file: Path, cwd: Path, env: Mapping[str, str], log: BinaryIO
    ) -> Iterator[socket.socket]:
        with socket.socket(socket.AF_UNIX) as line:
            # A server that has died shows as a line that is closed.
            with suppress(OSError):
                line.connect(self._address)
                socket.send_fds(line, [b"."], [log.fileno()])
            with request(line, job_file, cwd, env):
                yield line

    def was_written_to(self, *, now: bool = False) -> bool:
        """Whether a test has written into the tree. One count may then have read another's files."""
        if not self.is_spoilt and (now or time.monotonic() > self._next_look):
            start = time.monotonic()
            self.is_spoilt |= self._digest() != self._pristine
            self._next_look = start + (time.monotonic() - start) / LOOKING_SHARE
        return self.is_spoilt

    def _digest(self) -> int | None:
        """Digests all files' times. A folder's also shows a file that was made and removed again."""
        stamps, folders = [], list(map(str, self._shared))
        try:
            for folder in folders:
                stamps.append(os.stat(folder).st_ctime_ns)
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if not entry.is_dir(follow_symlinks=False):
                            stamps.append(entry.stat(follow_symlinks=False).st_ctime_ns)
                        elif entry.name != ".git":
                            folders.append(entry.path)
        except OSError:
            return None
        return hash(tuple(stamps))
