"""A probe that has collected the tests and knows no count. Its forks share its copy of the tree."""

import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bot.probe.start.handover import Door
from bot.run.interpreter import request
from bot.run.warmth import Warmth

# Looking for writes takes at most this share of a core.
LOOKING_SHARE = 0.02


class Template:
    def __init__(self, job_file: Path, warmth: Warmth, held: ExitStack) -> None:
        """`held` ends the process and removes its scratch folder."""
        self.root, self.warmth, self.close = job_file.with_name("tree"), warmth, held.close
        self._door, self._shared = Door.TEMPLATE.path(str(job_file)), (self.root, job_file.with_name("tmp"))
        self._pristine, self._next_look = self._look(), 0.0
        self.is_spoilt = False

    @contextmanager
    def job(
        self, job_file: Path, cwd: Path, env: Mapping[str, str], log: BinaryIO
    ) -> Iterator[socket.socket]:
        with socket.socket(socket.AF_UNIX) as line:
            # A template that has died shows as a line that is closed.
            with suppress(OSError):
                line.connect(self._door)
                socket.send_fds(line, [b"."], [log.fileno()])
            with request(line, job_file, cwd, env):
                yield line

    def was_written_to(self, *, now: bool = False) -> bool:
        """If so, one count may have met another's files, and none of its running forks is to be believed."""
        if not self.is_spoilt and (now or time.monotonic() > self._next_look):
            start = time.monotonic()
            self.is_spoilt |= self._look() != self._pristine
            self._next_look = start + (time.monotonic() - start) / LOOKING_SHARE
        return self.is_spoilt

    def _look(self) -> int | None:
        """A folder's time also tells of a file that was made and removed again."""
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
