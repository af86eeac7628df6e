"""Notices a file that several ranks write."""

from __future__ import annotations

import os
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

    def _opening(self, args: tuple[Any, ...]) -> None:
        path, _, flags = args
        if flags & os.O_TRUNC:
            self.note(path)

    def note(self, file: object) -> None:
        job, monitor = self._instruments.job, self._instruments.monitor
        # As bytes, so that our own reading is not taken for the project's.
        rank = str(monitor.rank).encode() if monitor.is_rank else os.environb.get(b"RANK")
        # Each host may have that folder on a disk of its own.
        is_hosts_first = job.hosts > 1 and os.environb.get(b"LOCAL_RANK") == b"0"
        if rank is None or is_hosts_first or not isinstance(file, (str, bytes, os.PathLike)):
            return
        path, frames = os.path.abspath(os.fsdecode(file)), self._instruments.project.stack()
        if frames and path.startswith((job.scratch, job.root)) and not path.endswith(".lock"):
            writers = os.fsencode(f"{job.scratch}/written-{digest([self._instruments.shared.test, path])}")
            os.makedirs(os.path.join(writers, rank), exist_ok=True)
            if os.listdir(writers)[1:]:
                self._instruments.channel.send(FileOverwritten(frames, os.path.basename(path)))
