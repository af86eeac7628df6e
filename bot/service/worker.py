"""Takes jobs from the queue and runs one stage of each, holding its lease meanwhile."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy.exc import SQLAlchemyError

from bot.github.client import App, Refused, Unavailable
from bot.service.job import Job, Move, Setback, Stage
from bot.service.publish import announce, publish
from bot.service.queue import Queue
from bot.service.retry import backoff, given_up, is_hopeless
from bot.service.settings import WorkerSettings
from bot.service.sweep import sweep
from bot.service.triage import triage

# These have loops of their own, so that a cancellation never waits behind the sweep that it cancels.
QUICK_STAGES = (Stage.TRIAGE, Stage.ANNOUNCE, Stage.PUBLISH)
QUICK_LOOPS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Worker:
    queue: Queue
    app: App
    settings: WorkerSettings
    stopping: asyncio.Event

    async def run(self) -> None:
        """Returns once `stopping` is set and every job is handed back."""
        async with asyncio.TaskGroup() as loops:
            for stages in [QUICK_STAGES] * QUICK_LOOPS + [(Stage.SWEEP,)] * self.settings.reviews:
                loops.create_task(self._loop(stages))

    async def _loop(self, stages: Collection[Stage]) -> None:
        timing = self.settings.timing
        while not self.stopping.is_set():
            try:
                if job := await asyncio.to_thread(self.queue.claim, stages, timing.lease):
                    await self._attend(job)
                else:
                    await asyncio.sleep(timing.poll)
            except SQLAlchemyError as error:
                log.error("the database failed: %s", str(error).splitlines()[0])
                await asyncio.sleep(timing.first_retry)

    async def _attend(self, job: Job) -> None:
        name = f"{job.event.repository.name}#{job.pull} at {job.head[:7]}: {job.stage}"
        log.info("%s", name)
        stage = asyncio.create_task(self._run_stage(job))
        try:
            await self._hold_lease(job, stage)
        finally:
            stage.cancel()
            await asyncio.wait([stage])
        if stage.cancelled():
            log.info("%s stopped", name)
            await asyncio.to_thread(self.queue.release, job)
        elif error := stage.exception():
            await self._put_off(job, name, error)
        else:
            await asyncio.to_thread(self.queue.advance, stage.result())

    async def _hold_lease(self, job: Job, stage: asyncio.Task[Move]) -> None:
        """Until the stage ends, the lease is lost, or the worker must stop."""
        timing = self.settings.timing
        while True:
            await asyncio.wait([stage], timeout=timing.heartbeat)
            if stage.done() or self.stopping.is_set():
                return
            if not await asyncio.to_thread(self.queue.renew, job, timing.lease):
                return

    async def _run_stage(self, job: Job) -> Move:
        if is_hopeless(job):
            log.error("giving up on job %s: %s", job.key, job.error)
            return Move(job=given_up(job, await asyncio.to_thread(self.queue.standing_plan, job)))
        client = self.app.on(job.event.repository)
        match job.stage:
            case Stage.TRIAGE:
                return await triage(job, client, self.queue)
            case Stage.ANNOUNCE:
                return await announce(job, client)
            case Stage.SWEEP:
                return await sweep(job, client, self.settings)
            case _:
                return await publish(job, client)

    async def _put_off(self, job: Job, name: str, error: BaseException) -> None:
        foreseen = isinstance(error, Unavailable | Refused | Setback | OSError)
        # The message may end on a public check, and an unforeseen one may quote anything.
        message = str(error) if foreseen else f"{type(error).__name__} in ranksweep; see the service's log"
        asked, strike = (error.wait, False) if isinstance(error, Unavailable) else (0, True)
        wait = backoff(job, self.settings.timing, asked, strike)
        log.warning(
            "%s failed, next try in %.0f s: %s", name, wait, message, exc_info=None if foreseen else error
        )
        await asyncio.to_thread(self.queue.release, job, wait, message, strike)
