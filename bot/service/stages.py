"""Which function a job's stage is."""

import asyncio
import logging

from bot.github.client import Client
from bot.github.events import Cause
from bot.github.lanes import Lane
from bot.service.commands.obey import obey
from bot.service.groups import triage_group
from bot.service.job import Job, Move, Stage
from bot.service.lane.approval import triage_gpu
from bot.service.lane.dispatch import dispatch, wait_in_queue
from bot.service.lane.follow import follow, recall
from bot.service.local import Reviewer
from bot.service.publish import announce, publish, publish_check_alone
from bot.service.queue import Queue
from bot.service.retry import given_up, is_hopeless, must_close_check
from bot.service.settings import WorkerSettings
from bot.service.sweep import sweep
from bot.service.triage import triage

log = logging.getLogger(__name__)


async def run_stage(
    job: Job, client: Client, queue: Queue, settings: WorkerSettings, reviewer: Reviewer
) -> Move:
    if is_hopeless(job):
        return await _give_up(job, client, queue)
    match job.stage:
        case Stage.TRIAGE:
            return await _triage(job, client, queue, settings)
        case Stage.ANNOUNCE:
            return await announce(job, client)
        case Stage.SWEEP:
            return await sweep(job, client, settings, reviewer)
        case Stage.QUEUE:
            return await wait_in_queue(job, client)
        case Stage.DISPATCH:
            return await dispatch(job, client, queue, settings)
        case Stage.FOLLOW:
            return await follow(job, client, settings.timing, queue.clock())
        case Stage.RECALL:
            return await recall(job, client, settings.timing, queue.clock())
        case _:
            return await publish(job, client, queue)


async def _triage(job: Job, client: Client, queue: Queue, settings: WorkerSettings) -> Move:
    if job.is_group:
        return await triage_group(job, client, queue)
    if job.event.cause is Cause.COMMENTED:
        return await obey(job, client, queue, settings.timing)
    if job.lane is Lane.GPU:
        return await triage_gpu(job, client, queue)
    return await triage(job, client, queue, settings.confined)


async def _give_up(job: Job, client: Client, queue: Queue) -> Move:
    if must_close_check(job, queue.clock()):
        return await publish_check_alone(job, client)
    log.error("giving up on job %s: %s", job.key, job.error)
    return Move(job=given_up(job, await asyncio.to_thread(queue.standing_plan, job)))
