"""Decides when ranks have been deadlocked for long enough to stop their test."""

import math
import time
from contextlib import suppress

import psutil

from bot.run.ranks import RankTracker

LOOK_SECONDS = 0.5
STUCK_SECONDS = 0.5
WORK_SECONDS = 2
# A test may have work left after its ranks have failed, as it meant them to.
IDLE_SECONDS = 5
# The share of a core that a waiting process may use, as gloo polls.
IDLE_SHARE = 0.04


class DeadlockDetector:
    def __init__(self, ranks: RankTracker) -> None:
        self._ranks = ranks
        self._changes, self._since, self._looked = -1, 0.0, 0.0
        self._used: float | None = None
        # By running rank, when it was last looked at and its CPU time until then.
        self._worked: dict[int, tuple[float, float]] = {}

    def is_deadlocked(self, pid: int) -> bool:
        now = time.monotonic()
        self._note_computing(now)
        if self._ranks.changes != self._changes:
            self._changes, self._since, self._used = self._ranks.changes, now, None
        if not self._changes or now - self._since < STUCK_SECONDS or now - self._looked < LOOK_SECONDS:
            return False
        seconds, self._looked = now - self._looked, now
        waiting = self._ranks.stuck(_is_alive)
        is_alone = self._ranks.joins_alone(pid) and _family(pid) == [pid]
        if not waiting and not (
            is_alone or self._ranks.cannot_form(_is_alive) or self._ranks.are_gone(_is_alive)
        ):
            return False
        # A rank that holds the interpreter's lock cannot say that its wait is over.
        used = _cpu_seconds(waiting or _family(pid))
        before, self._used = self._used, used
        if before is None:
            return False
        if used - before > IDLE_SHARE * seconds * max(1, len(waiting)):
            self._since, self._used = now, None
            return False
        return bool(waiting) or now - self._since > IDLE_SECONDS

    def _note_computing(self, now: float) -> None:
        for pid in self._ranks.running:
            then, before = self._worked.get(pid, (0, math.inf))
            if now - then >= WORK_SECONDS and _is_alive(pid):
                self._worked[pid] = now, (used := _cpu_seconds([pid]))
                is_busy = used - before > IDLE_SHARE * (now - then)
                self._ranks.computing = self._ranks.computing - {pid} | ({pid} if is_busy else set())


def _is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _family(pid: int) -> list[int]:
    with suppress(psutil.Error):
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    return []


def _cpu_seconds(pids: list[int]) -> float:
    used = 0.0
    for pid in pids:
        with suppress(psutil.Error):
            used += sum(psutil.Process(pid).cpu_times()[:2])
    return used
