"""Notices a file that several ranks write."""

from __future__ import annotations

import os
from contextlib import suppress

# Bound now: a test may have them patched.
from os import listdir, mkdir
from os.path import isdir
from typing import TYPE_CHECKING, Any

from ..audit import on_audit
from ..protocol import FileOverwritten
from ..record.contents import digest

if TYPE_CHECKING:
    from ..instruments import Instruments


class WrittenFiles:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        on_audit(self._opening, "open")
        on_audit(lambda args: self.note(args[1]), "os.rename")

    def _opening(self, args: tuple[Any, ...]) -> None:
        path, _, flags = args
        if flags & os.O_TRUNC:
            self.note(path)

    def note(self, file: object) -> None:
        job, rank = self._instruments.job, self._rank()
        if rank is None or not isinstance(file, (str, bytes, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(file))
        # `NamedTemporaryFile` opens its folder's name, with an opener that makes the file.
        is_shared = path.startswith((job.scratch, job.root)) and not (path.endswith(".lock") or isdir(path))
        if is_shared and "__pycache__" not in path and (frames := self._instruments.project.stack()):
            writers = f"{job.scratch}/written-{digest([self._instruments.shared.test, path])}"
            mark(writers)
            mark(f"{writers}/{rank}")
            if listdir(writers)[1:]:
                self._instruments.channel.send(FileOverwritten(frames, os.path.basename(path)))

    def _rank(self) -> int | None:
        """Gives None for a host's first rank too, since each host may have a disk of its own."""
        monitor = self._instruments.monitor
        is_hosts_first = self._instruments.job.hosts > 1 and os.environ.get("LOCAL_RANK") == "0"
        return monitor.rank if monitor.is_rank and not is_hosts_first else None


def mark(path: str) -> None:
    with suppress(FileExistsError):
        mkdir(path)
