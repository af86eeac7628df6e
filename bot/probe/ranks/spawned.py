"""Tells the ranks that a test starts itself that they are on several hosts, in a launcher's variables."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..names import is_test_code
from ..patching import around
from ..project import is_ours, module_of
from ..protocol import HostAsked
from ..start.handover import HOST_VARIABLE
from ..variables import current_value, is_in_passing, on_reading

if TYPE_CHECKING:
    from ..instruments import Instruments

# torchrun sets these. Those of other launchers are changed only if the test sets them.
_ALWAYS = ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE", HOST_VARIABLE)
_NAMES = frozenset((*_ALWAYS, "NODE_RANK", "LOCAL_SIZE"))
_VISIBLE = "CUDA_VISIBLE_DEVICES"


class SpawnedRanks:
    """On one host it only notes that a rank has asked."""

    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        self._told: tuple[int, bytes] | None = None
        on_reading(self._reading)
        if instruments.job.hosts > 1:
            around(type(os.environ), "__delitem__")(_removing)

    @property
    def rank(self) -> int | None:
        """Before a process has joined, only the test's variables say which rank it will be."""
        if (joined := self._instruments.monitor.rank) is not None:
            return joined
        given = current_value("RANK") or current_value("LOCAL_RANK") or ""
        return int(given) if given.isdecimal() else None

    def _reading(self, name: str, value: str | None) -> str | None:
        if name not in _NAMES or (rank := self.rank) is None:
            return None
        instruments, job = self._instruments, self._instruments.job
        asker = os.getpid(), instruments.shared.test
        if asker != self._told and self._is_asked_by(sys._getframe(2), name):
            self._told = asker
            instruments.channel.send(HostAsked())
        if job.hosts == 1 or (value is None and name not in _ALWAYS):
            return None
        # With one device in sight for each rank, it is the index of that device.
        if name == "LOCAL_RANK" and value in (None, "0") and (current_value(_VISIBLE) or "").isdecimal():
            return None
        host, local = divmod(rank, job.local_count)
        sizes = dict.fromkeys(("LOCAL_WORLD_SIZE", "LOCAL_SIZE"), job.local_count)
        return str({**sizes, "GROUP_WORLD_SIZE": job.hosts, "LOCAL_RANK": local}.get(name, host))

    def _is_asked_by(self, frame: FrameType, name: str) -> bool:
        """Whether the project or a library of its choice reads it. PyTorch does so for its logs."""
        while frame.f_back and module_of(frame) in ("os", "collections.abc"):
            frame = frame.f_back
        path = self._instruments.project.path(frame.f_code.co_filename) or ""
        is_torch = module_of(frame).partition(".")[0] == "torch"
        return not (is_ours(frame) or is_torch or is_test_code(path) or is_in_passing(name, frame))


def _removing(remove: Any, environ: Any, name: Any) -> None:
    """`pop` finds a variable that is only told, and goes on to delete it."""
    if name not in _ALWAYS or current_value(name) is not None:
        remove(environ, name)
