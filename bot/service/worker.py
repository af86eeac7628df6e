"""Takes jobs from the queue and does the periodic work."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from bot.github.client import App
from bot.sandbox.outcomes import expire
from bot.service.attendance import attend
from bot.service.job import Job, Stage
from bot.service.lane.slots import schedule
from bot.service.local import Reviewer
from bot.service.queue import Queue
from bot.service.settings import WorkerSettings
from bot.service.upkeep.catch_up import catch_up
from bot.service.upkeep.chores import Chore, do_if_due
from bot.service.upkeep.retention import tidy

# These are taken apart from sweeps, so that a cancellation never waits behind the sweep that it cancels.
QUICK_STAGES = tuple(stage for stage in Stage if stage not in (Stage.SWEEP, Stage.DONE))
# How many run at once. Each is for another installation, as the calls of one take turns anyway.
QUICK_LOOPS = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Worker:
    queue: Queue
    app: App
    settings: WorkerSettings
    reviewer: Reviewer
    stopping: asyncio.Event

    async def run(self) -> None:
        """Returns once `stopping` is set and every job is handed back."""
        timing = self.settings.timing
        chores = (
            Chore("catching up", timing.catch_up, partial(catch_up, self.app)),
            Chore("tidying", timing.tidy, partial(tidy, self.queue, self.app, timing.keep_days)),
        )
        async with asyncio.TaskGroup() as loops:
            loops.create_task(self._take(QUICK_STAGES, QUICK_LOOPS))
            loops.create_task(self._take((Stage.SWEEP,), self.settings.reviews))
            periodic = [self._repeat(partial(asyncio.to_thread, schedule, self.queue), timing.poll)]
            # No chore, as each host has a cache of its own.
            periodic += [self._repeat(partial(expire, self.settings.sandbox, timing.keep_days), timing.tidy)]
            periodic += (self._repeat(partial(do_if_due, c, self.queue), c.interval / 10) for c in chores)
            tasks = [loops.create_task(each) for each in periodic]
            await self.stopping.wait()
            for task in tasks:
                task.cancel()

    async def _repeat(self, step: Callable[[], Awaitable[None]], pause: float) -> None:
        while True:
            async with self._surviving():
                await step()
            await asyncio.sleep(pause)
            await self._give_way()

    async def _give_way(self) -> None:
        """In a flood of deliveries jobs can wait, and GitHub does not wait for its answers."""
        if self.queue.is_flooded:
            await asyncio.sleep(8 * self.settings.timing.poll)

    async def _take(self, stages: Collection[Stage], most: int) -> None:
        timing = self.settings.timing
        # With its installation.
        attending: dict[asyncio.Task[None], int] = {}
        ended = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            while not self.stopping.is_set():
                await self._give_way()
                ended.clear()
                attending = {task: whose for task, whose in attending.items() if not task.done()}
                avoid, job = set() if Stage.SWEEP in stages else set(attending.values()), None
                if len(attending) < most:
                    async with self._surviving():
                        job = await asyncio.to_thread(self.queue.claim, stages, timing.lease, avoid)
                if job:
                    task = tasks.create_task(self._attend(job))
                    task.add_done_callback(lambda _: ended.set())
                    attending[task] = job.event.repository.installation
                    continue
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), timing.poll)

    async def _attend(self, job: Job) -> None:
        async with self._surviving():
            await attend(job, self.queue, self.app, self.settings, self.reviewer, self.stopping)

    @asynccontextmanager
    async def _surviving(self) -> AsyncIterator[None]:
        """A job that was held meanwhile comes back when its lease ends."""
        try:
            yield
            return
        except SQLAlchemyError as error:
            log.error("the database failed: %s", str(error).splitlines()[0])
        except Exception:
            log.exception("a step of the worker failed")
        await asyncio.sleep(self.settings.timing.first_retry)
