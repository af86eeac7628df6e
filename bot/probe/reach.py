"""Notices every way in which a process can meet the device count.

A scout runs the tests once and turns back each that is about to meet it. The count then gets into no fixture,
cache or global, so a test that passes all the same would pass at any count.
"""

from __future__ import annotations

import multiprocessing.process
import re
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from .audit import COMMANDS, on_audit
from .cuda.sight import is_ours, module_of
from .patching import around
from .questions import Learnt, learnt_at
from .variables import on_reading, reading_frame

_LAUNCHERS = re.compile(r"torchrun|torch\.distributed|deepspeed|accelerate|mpirun")


class TurnedBack(BaseException):
    """Not an `Exception`, which the project might handle."""


class Reach:
    def __init__(self, on_met: Callable[[], None]) -> None:
        self._on_met = on_met
        self.learnt = Learnt.NOTHING
        self.is_scouting = False
        self._testing = False
        # In this test, and before it.
        self._turned_back = self._turned_back_before = 0
        # Whether the test may have used PyTorch in another process.
        self.launches = False
        on_audit(self._starting, "os.fork", *COMMANDS)
        on_reading(self._reading)

        @around(multiprocessing.process.BaseProcess, "start")
        def starting(start: Any, process: Any) -> None:
            self.meet()
            start(process)

    @property
    def has_met(self) -> bool:
        return self.learnt is Learnt.THE_COUNT

    def asked(self, frame: FrameType | None = None) -> None:
        """For the devices or their number; by default, by the code that called ours."""
        if self.has_met:
            return
        frame = frame or sys._getframe()
        while frame.f_back and is_ours(frame):
            frame = frame.f_back
        learnt = learnt_at(frame.f_code.co_filename, frame.f_lineno)
        if learnt is Learnt.THE_COUNT or (learnt and self._testing):
            self.meet()
        self.learnt = max(self.learnt, learnt)

    def meet(self) -> None:
        if self.has_met:
            return
        # Nothing would tell the test that another thread has been stopped.
        if self.is_scouting and self._testing and threading.current_thread() is threading.main_thread():
            self._turned_back += 1
            raise TurnedBack
        self.give_up()

    def give_up(self) -> None:
        """From here on any test may depend on the count."""
        if not self.has_met:
            self.learnt = Learnt.THE_COUNT
            self._on_met()

    def start(self, test: str, item: object) -> None:
        self._turned_back_before += self._turned_back
        self._testing, self.launches, self._turned_back = True, False, 0

    def finish(self) -> dict[str, object]:
        self._testing = False
        return {}

    def is_blind(self, result: dict[str, Any]) -> bool:
        """Whether the test would have ended like this at every count."""
        if self._turned_back:
            stopped_by = (result.get("failure") or {}).get("type")
            # It has gone on with some stand-in for the answer, and may have kept that.
            if stopped_by != TurnedBack.__name__:
                self.give_up()
        if not self.is_scouting or self.has_met or self._turned_back:
            return False
        # A test that was turned back may have left a shared fixture broken.
        return result["status"] == "passed" or not (self._turned_back_before or self.learnt)

    def _reading(self, name: str, value: str | None) -> None:
        is_telling = name == "CUDA_VISIBLE_DEVICES" and value and "torch" in sys.modules
        if is_telling or (self._testing and name in ("XLA_FLAGS", "CUDA_VISIBLE_DEVICES")):
            frame = reading_frame()
            if frame and not module_of(frame).startswith(("jax._src", "_pytest", "pluggy")):
                self.meet()

    def _starting(self, args: tuple[Any, ...]) -> None:
        # Not the environment, which comes later and may name anything.
        command = str(args[:2])
        self.launches |= self._testing and bool(_LAUNCHERS.search(command))
        # Libraries run such programs as `uname` while they load.
        if self._testing or "python" in command:
            self.meet()
