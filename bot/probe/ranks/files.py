"""Notices a file that several ranks write, and keeps a lifted test's ranks from reading one meanwhile."""

from __future__ import annotations

import os
import time
from contextlib import suppress

# Bound now: a test may have them patched.
from os import listdir, mkdir
from os.path import isdir
from typing import TYPE_CHECKING, Any

from ..audit import on_audit
from ..names import is_test_code
from ..protocol import LIFTED, FileOverwritten, Locations
from ..record.contents import digest
from .lockstep import POLL_SECONDS

if TYPE_CHECKING:
    from ..instruments import Instruments

# One rank may never read a file that another does.
MAX_LAG_SECONDS = 3


class WrittenFiles:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        # The files that a lifted test has written itself, with the lines that did.
        self._inputs: dict[str, Locations] = {}
        on_audit(self._opening, "open")
        on_audit(lambda args: self.note(args[1]), "os.rename")

    def _opening(self, args: tuple[Any, ...]) -> None:
        path, _, flags = args
        if flags & os.O_TRUNC:
            self.note(path)
        elif self._inputs and isinstance(path, (str, bytes, os.PathLike)):
            self._await_writers(os.path.abspath(os.fsdecode(path)))

    def note(self, file: object) -> None:
        job, rank = self._instruments.job, self._rank()
        if rank is None or not isinstance(file, (str, bytes, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(file))
        # `NamedTemporaryFile` opens its folder's name, with an opener that makes the file.
        is_shared = path.startswith((job.scratch, job.root)) and not (path.endswith(".lock") or isdir(path))
        if is_shared and "__pycache__" not in path and (frames := self._instruments.project.stack()):
            is_input = job.launch in LIFTED and is_test_code(frames[-1].path) and path not in self._inputs
            if is_input:
                self._inputs[path] = frames
            if self._join("written", path, rank) > 1 and not is_input:
                self._send(frames, path)

    def finish(self) -> None:
        """An input that not all ranks opened through Python may have been read as it was written."""
        inputs, self._inputs = self._inputs, {}
        for path, frames in inputs.items():
            is_safe = self._join("ready", path) == self._instruments.job.count and not self._join(
                "late", path
            )
            if self._join("written", path) > 1 and not is_safe:
                self._send(frames, path)

    def _await_writers(self, path: str) -> None:
        """Each rank of a lifted test writes the test's input. One that comes to read it has done so."""
        if path not in self._inputs:
            return
        rank, deadline = int(os.environ["RANK"]), time.monotonic() + MAX_LAG_SECONDS
        while self._join("ready", path, rank) < self._instruments.job.count and not self._join("late", path):
            if time.monotonic() > deadline:
                self._join("late", path, rank)
            time.sleep(POLL_SECONDS)

    def _join(self, role: str, path: str, rank: int | None = None) -> int:
        """Gives the number of ranks that have had this role for the file, after adding this one."""
        mark(folder := self._folder(role, path))
        if rank is not None:
            mark(f"{folder}/{rank}")
        return len(listdir(folder))

    def _folder(self, role: str, path: str) -> str:
        return f"{self._instruments.job.scratch}/{role}-{digest([self._instruments.shared.test, path])}"

    def _send(self, frames: Locations, path: str) -> None:
        self._instruments.channel.send(FileOverwritten(frames, os.path.basename(path)))

    def _rank(self) -> int | None:
        """Gives None for a host's first rank too, since each host may have a disk of its own."""
        monitor = self._instruments.monitor
        is_hosts_first = self._instruments.job.hosts > 1 and os.environ.get("LOCAL_RANK") == "0"
        return monitor.rank if monitor.is_rank and not is_hosts_first else None


def mark(path: str) -> None:
    with suppress(FileExistsError):
        mkdir(path)
