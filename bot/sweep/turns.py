"""Gives a free core to the nearest files that wait for one, so that a spent budget cuts the farthest."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from itertools import count
from queue import PriorityQueue

from bot.sweep.results import Run


class Turns:
    def __init__(self, pool: Executor) -> None:
        self._pool, self._arrivals = pool, count()
        self._waiting: PriorityQueue[tuple[int, int, Callable[[], Run], Future[Run]]] = PriorityQueue()

    def submit(self, place: int, work: Callable[[], Run]) -> Future[Run]:
        """The lowest `place` goes first, and within a place what came first."""
        future: Future[Run] = Future()
        self._waiting.put((place, next(self._arrivals), work, future))
        self._pool.submit(self._take)
        return future

    def _take(self) -> None:
        *_, work, future = self._waiting.get()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
