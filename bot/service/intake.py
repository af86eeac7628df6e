"""Stores together the deliveries that come during one commit, so a flood shares its waits for the disk."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bot.service.arrivals import Arrival
from bot.service.queue import Queue

# Past this many the database is stuck, and GitHub will have stopped waiting.
MAX_WAITING = 2000
# A commit costs as much as several deliveries do, so in a flood it waits for more of them.
GATHER_SECONDS = 0.02


class Overloaded(Exception):
    pass


@dataclass
class _Batch:
    arrivals: list[Arrival] = field(default_factory=list)
    commit: asyncio.Task[None] | None = None


class Intake:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._open, self._committing = queue, _Batch(), asyncio.Lock()
        # Its own, as a worker's long deletions can fill the default pool.
        self._thread = ThreadPoolExecutor(1)

    async def store(self, arrival: Arrival) -> None:
        """Returns once it is committed."""
        batch = self._open
        if len(batch.arrivals) >= MAX_WAITING:
            raise Overloaded(f"{MAX_WAITING} deliveries wait for the database")
        batch.arrivals.append(arrival)
        batch.commit = batch.commit or asyncio.create_task(self._commit(batch))
        await asyncio.shield(batch.commit)

    async def _commit(self, batch: _Batch) -> None:
        # Outside the lock, so that a slow commit and this wait do not add up.
        if self._queue.is_flooded:
            await asyncio.sleep(GATHER_SECONDS)
        async with self._committing:
            self._open = _Batch()
            await asyncio.wrap_future(self._thread.submit(self._queue.add_all, batch.arrivals))
