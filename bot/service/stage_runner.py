"""Runs one stage of one job, renews the job's lease meanwhile, and records in the queue how it ended."""

import asyncio
import logging
import math
from dataclasses import dataclass

from bot.github.client import App, Client
from bot.github.events import Cause, Lane
from bot.github.transport import GitHubUnavailable, RateLimited, Refused
from bot.service.backlog import queue_open_pulls
from bot.service.command_runner import run_commands
from bot.service.job import Job, RetryableError, Stage, Transition
from bot.service.lane.approval import triage_gpu
from bot.service.lane.automatic import triage_automatic
from bot.service.lane.dispatch import dispatch, wait_in_queue
from bot.service.lane.follow import cancel_abandoned_run, follow
from bot.service.local import Reviewer
from bot.service.publish import announce, publish, publish_check_alone
from bot.service.queue import Queue
from bot.service.retry import backoff, given_up, is_out_of_tries, must_close_check
from bot.service.scheduled import triage_scheduled
from bot.service.settings import WorkerSettings
from bot.service.sweep import sweep
from bot.service.triage import triage, triage_group

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageRunner:
    queue: Queue
    app: App
    settings: WorkerSettings
    reviewer: Reviewer
    stopping: asyncio.Event

    async def run(self, job: Job) -> None:
        name = f"{job.event.repository.name}#{job.pull} at {job.head[:7]}: {job.stage}"
        log.log(logging.DEBUG if job.stage == Stage.FOLLOW and job.run_id else logging.INFO, "%s", name)
        stage = asyncio.create_task(self._stage(job, self.app.on(job.event.repository)))
        try:
            await self._hold_lease(job, stage)
        finally:
            stage.cancel()
            await asyncio.wait([stage])
        if stage.cancelled():
            log.info("%s stopped", name)
            # A call to GitHub that was cut off may still take effect. Wait, so that the next try sees it.
            wait = 0 if job.stage == Stage.SWEEP else self.settings.timing.first_retry
            await asyncio.to_thread(self.queue.release, job, wait)
        elif error := stage.exception():
            await asyncio.to_thread(self._retry_later, job, name, error)
        else:
            await asyncio.to_thread(self.queue.advance, stage.result())

    async def _stage(self, job: Job, client: Client) -> Transition:
        queue, settings = self.queue, self.settings
        if is_out_of_tries(job):
            return await self._give_up(job, client)
        match job.stage:
            case Stage.TRIAGE:
                return await self._triage(job, client)
            case Stage.ANNOUNCE:
                return await announce(job, client)
            case Stage.SWEEP:
                return await sweep(job, client, settings, self.reviewer)
            case Stage.QUEUE:
                return await wait_in_queue(job, client)
            case Stage.DISPATCH:
                return await dispatch(job, client, queue, settings)
            case Stage.FOLLOW:
                return await follow(job, client, settings.timing, queue.clock())
            case Stage.RECALL:
                return await cancel_abandoned_run(job, client, settings.timing, queue.clock())
            case _:
                return await publish(job, client, queue)

    async def _triage(self, job: Job, client: Client) -> Transition:
        if job.event.cause is Cause.INSTALLED:
            return await queue_open_pulls(job, client)
        if job.is_scheduled:
            return await triage_scheduled(job, client, self.queue)
        if job.event.cause is Cause.GPU_AUTO:
            return await triage_automatic(job, client, self.queue)
        if job.is_group:
            return await triage_group(job, client, self.queue)
        if job.event.cause is Cause.COMMENTED:
            return await run_commands(job, client, self.queue, self.settings.timing)
        if job.lane is Lane.GPU:
            return await triage_gpu(job, client, self.queue)
        return await triage(job, client, self.queue, self.settings.sandboxed)

    async def _give_up(self, job: Job, client: Client) -> Transition:
        if must_close_check(job, self.queue.clock()):
            return await publish_check_alone(job, client)
        log.error("giving up on job %s: %s", job.key, job.error)
        return Transition(job=given_up(job, await asyncio.to_thread(self.queue.current_plan, job)))

    async def _hold_lease(self, job: Job, stage: asyncio.Task[Transition]) -> None:
        """Renews the lease until the stage ends, the lease is lost, or the worker must stop."""
        timing = self.settings.timing
        # Seconds that the stage may go on after a stop. A dispatch cannot be sent again, so it may finish.
        grace = {Stage.SWEEP: 0, Stage.DISPATCH: math.inf}.get(job.stage, timing.grace)
        while True:
            await asyncio.wait([stage], timeout=timing.heartbeat)
            grace -= timing.heartbeat * self.stopping.is_set()
            if stage.done() or grace < 0 or not await asyncio.to_thread(self.queue.renew, job, timing.lease):
                return

    def _retry_later(self, job: Job, name: str, error: BaseException) -> None:
        expected = isinstance(error, GitHubUnavailable | Refused | RetryableError | OSError)
        # The message may end up on a public check, and an unexpected one could quote anything.
        message = str(error) if expected else f"{type(error).__name__} in ranksweep; see the service's log"
        asked, strike = (error.wait, False) if isinstance(error, GitHubUnavailable) else (0, True)
        wait = backoff(job, self.settings.timing, asked, strike)
        traceback = None if expected else error
        log.warning("%s failed, next try in %.0f s: %s", name, wait, message, exc_info=traceback)
        if isinstance(error, RateLimited):
            self.queue.pause(job.event.repository.installation, error.wait)
        self.queue.release(job, wait, message, strike)
