"""Runs one stage of one job, holds its lease meanwhile, and tells the queue how it ended."""

import asyncio
import logging
import math

from bot.github.client import App, RateLimited, Refused, Unavailable
from bot.service.job import Job, Move, Setback, Stage
from bot.service.local import Reviewer
from bot.service.queue import Queue
from bot.service.retry import backoff
from bot.service.settings import WorkerSettings
from bot.service.stages import run_stage
from bot.service.timing import Timing

log = logging.getLogger(__name__)


async def attend(
    job: Job, queue: Queue, app: App, settings: WorkerSettings, reviewer: Reviewer, stopping: asyncio.Event
) -> None:
    timing, name = settings.timing, f"{job.event.repository.name}#{job.pull} at {job.head[:7]}: {job.stage}"
    log.log(logging.DEBUG if job.stage == Stage.FOLLOW and job.run_id else logging.INFO, "%s", name)
    stage = asyncio.create_task(run_stage(job, app.on(job.event.repository), queue, settings, reviewer))
    try:
        await _hold_lease(job, stage, queue, timing, stopping)
    finally:
        stage.cancel()
        await asyncio.wait([stage])
    if stage.cancelled():
        log.info("%s stopped", name)
        # A call that was cut off may yet take effect, and the next try must be able to see that.
        await asyncio.to_thread(queue.release, job, 0 if job.stage == Stage.SWEEP else timing.first_retry)
    elif error := stage.exception():
        await asyncio.to_thread(_put_off, job, name, error, queue, timing)
    else:
        await asyncio.to_thread(queue.advance, stage.result())


async def _hold_lease(
    job: Job, stage: asyncio.Task[Move], queue: Queue, timing: Timing, stopping: asyncio.Event
) -> None:
    """Until the stage ends, the lease is lost, or the worker must stop."""
    # A dispatch that is cut off cannot be sent again, so it may finish.
    patience = {Stage.SWEEP: 0, Stage.DISPATCH: math.inf}.get(job.stage, timing.grace)
    while True:
        await asyncio.wait([stage], timeout=timing.heartbeat)
        patience -= timing.heartbeat * stopping.is_set()
        if stage.done() or patience < 0 or not await asyncio.to_thread(queue.renew, job, timing.lease):
            return


def _put_off(job: Job, name: str, error: BaseException, queue: Queue, timing: Timing) -> None:
    foreseen = isinstance(error, Unavailable | Refused | Setback | OSError)
    # The message may end on a public check, and an unforeseen one may quote anything.
    message = str(error) if foreseen else f"{type(error).__name__} in ranksweep; see the service's log"
    asked, strike = (error.wait, False) if isinstance(error, Unavailable) else (0, True)
    wait = backoff(job, timing, asked, strike)
    log.warning(
        "%s failed, next try in %.0f s: %s", name, wait, message, exc_info=None if foreseen else error
    )
    if isinstance(error, RateLimited):
        queue.pause(job.event.repository.installation, error.wait)
    queue.release(job, wait, message, strike)
