"""Takes jobs from the queue and does the periodic work."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from bot.github.redelivery import catch_up
from bot.sandbox.outcomes import expire_outcomes
from bot.service.backlog import release_backlog
from bot.service.database import log_failure
from bot.service.job import Job, Stage
from bot.service.lane.scheduler import schedule
from bot.service.operation.logs import log_fields
from bot.service.operation.totals import record_stage
from bot.service.periodic import PeriodicTask, delete_old_jobs, do_if_due
from bot.service.scheduled import queue_daily_looks
from bot.service.stage_runner import StageRunner

# These have their own loop, so that a cancellation never waits behind the sweep that it cancels.
QUICK_STAGES = tuple(stage for stage in Stage if stage not in (Stage.BACKLOG, Stage.SWEEP, Stage.DONE))
# How many of them run at once. Each is for a different installation, as one's calls take turns anyway.
QUICK_JOBS = 4

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, runner: StageRunner) -> None:
        self._runner, self._queue, self._timing = runner, runner.queue, runner.settings.timing

    async def run(self) -> None:
        """Works until the runner's `stopping` is set and every job has been handed back."""
        queue, timing, app, settings = self._queue, self._timing, self._runner.app, self._runner.settings
        # The names are keys in the database.
        shared = (
            PeriodicTask("catching up", timing.catch_up, partial(catch_up, app, timing.catch_up * 0.7)),
            PeriodicTask("tidying", timing.cleanup, partial(delete_old_jobs, queue, app, timing.keep_days)),
            PeriodicTask("scheduling", timing.scheduling, partial(queue_daily_looks, queue, app)),
            PeriodicTask("backlog", timing.backlog, partial(release_backlog, queue)),
        )
        periodic = [
            self._repeat(partial(asyncio.to_thread, schedule, queue), timing.poll),
            # Every worker does this one, as each host has its own cache.
            self._repeat(partial(expire_outcomes, settings.sandbox, timing.keep_days), timing.cleanup),
            *(self._repeat(partial(do_if_due, task, queue), task.interval / 10) for task in shared),
        ]
        async with asyncio.TaskGroup() as loops:
            loops.create_task(self._take(QUICK_STAGES, QUICK_JOBS))
            loops.create_task(self._take((Stage.SWEEP,), settings.reviews))
            tasks = [loops.create_task(each) for each in periodic]
            await self._runner.stopping.wait()
            for task in tasks:
                task.cancel()

    async def _repeat(self, step: Callable[[], Awaitable[None]], pause: float) -> None:
        while True:
            async with self._logging_errors():
                await step()
            await asyncio.sleep(pause)
            await self._pause_if_flooded()

    async def _pause_if_flooded(self) -> None:
        """Leaves the processor to the webhook server during a flood: jobs can wait, GitHub will not."""
        if self._queue.is_flooded:
            await asyncio.sleep(8 * self._timing.poll)

    async def _take(self, stages: Collection[Stage], max_jobs: int) -> None:
        timing = self._timing
        # Each running task, and its installation.
        running: dict[asyncio.Task[None], int] = {}
        ended = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            while not self._runner.stopping.is_set():
                await self._pause_if_flooded()
                ended.clear()
                running = {task: installation for task, installation in running.items() if not task.done()}
                avoid, job = set() if Stage.SWEEP in stages else set(running.values()), None
                if len(running) < max_jobs:
                    async with self._logging_errors():
                        job = await asyncio.to_thread(self._queue.claim, stages, timing.lease, avoid)
                if job:
                    task = tasks.create_task(self._run_job(job))
                    task.add_done_callback(lambda _: ended.set())
                    running[task] = job.event.repository.installation
                    continue
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), timing.poll)

    async def _run_job(self, job: Job) -> None:
        start, repository = time.monotonic(), job.event.repository.name
        with log_fields(repository=repository, pull=job.pull, job=job.id, stage=job.stage.value):
            async with self._logging_errors():
                await self._runner.run(job)
            if job.stage in (Stage.SWEEP, Stage.PUBLISH):
                await asyncio.to_thread(record_stage, self._queue, job, time.monotonic() - start)

    @asynccontextmanager
    async def _logging_errors(self) -> AsyncIterator[None]:
        """Logs an error and pauses, so that the loop goes on. A leased job returns when its lease ends."""
        try:
            yield
            return
        except SQLAlchemyError as error:
            log_failure(error)
        except Exception:
            log.exception("a step of the worker failed")
        await asyncio.sleep(self._timing.first_retry)
