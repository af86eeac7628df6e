"""Gives a free core to the nearest files that wait for one, so that a spent budget cuts the farthest."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import inf

from bot.run.results import Run


class Scheduler:
    def __init__(self, pool: Executor) -> None:
        self._pool, self._arrivals, self._lock = pool, count(), threading.Lock()
        self._waiting: list[tuple[int, int, Callable[[], Run], Future[Run]]] = []

    def submit(self, place: int, work: Callable[[], Run]) -> Future[Run]:
        """Queues work. The lowest `place` goes first, and within a place what came first."""
        future: Future[Run] = Future()
        with self._lock:
            heappush(self._waiting, (place, next(self._arrivals), work, future))
        self._pool.submit(self._take)
        return future

    def is_awaited(self, place: int) -> bool:
        """Whether nearer files than these wait for a core."""
        with self._lock:
            return bool(self._waiting) and self._waiting[0][0] < place

    def give_way(self, place: int) -> None:
        """Runs all nearer work that waits, on the caller's core."""
        while self._take(before=place):
            pass

    def _take(self, before: float = inf) -> bool:
        with self._lock:
            if not self._waiting or self._waiting[0][0] >= before:
                return False
            *_, work, future = heappop(self._waiting)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
        return True


@dataclass(frozen=True)
class Priority:
    """One batch's place in the queue."""

    scheduler: Scheduler
    place: int

    @property
    def is_awaited(self) -> bool:
        return self.scheduler.is_awaited(self.place)

    def give_way(self) -> None:
        self.scheduler.give_way(self.place)
