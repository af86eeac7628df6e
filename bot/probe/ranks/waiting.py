"""Tells a thread that waits for other ranks from one that is only slow."""

import sys
import threading
import time
from types import FrameType

from ..frameworks import FRAMEWORKS
from ..project import is_ours, module_of

# The CPU time that a waiting thread may use between two looks.
IDLE_SECONDS = 0.001


class WaitDetector:
    def __init__(self) -> None:
        self._seen: tuple[int, int, int] | None = None
        self._used = 0.0

    def waits(self, thread: int, polls: bool) -> bool:
        """Whether it is inside a framework, just where it was at the last look, and does not compute.

        A rank that sleeps or reads a file has the project's or another library's frame innermost.
        """
        frame = sys._current_frames().get(thread)
        if frame is None or not (module_of(frame).partition(".")[0] in FRAMEWORKS or is_ours(frame)):
            self._seen = None
            return False
        seen, used = (thread, id(frame), frame.f_lasti), _cpu_seconds(thread)
        is_still = seen == self._seen and (polls or used - self._used < IDLE_SECONDS)
        self._seen, self._used = seen, used
        return is_still


def is_idle_worker() -> bool:
    """Whether this process is a pool's worker that has finished its task and waits for another."""
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and module_of(frame).startswith(("multiprocessing.", "concurrent.", "selectors")):
        if frame.f_code.co_name in ("worker", "_process_worker"):
            return True
        frame = frame.f_back
    if frame is None or not (owner := FRAMEWORKS.get(module_of(frame).partition(".")[0])):
        return False
    return module_of(frame).startswith(owner.launchers) and frame.f_code.co_name in owner.worker_loops


def _cpu_seconds(thread: int) -> float:
    return time.clock_gettime(time.pthread_getcpuclockid(thread)) if sys.platform == "linux" else 0.0
