"""Deletes old jobs, but for the few that an open pull request still rests on."""

import asyncio
from contextlib import suppress

import sqlalchemy as sa

from bot.github.client import App
from bot.github.events import Cause, Lane
from bot.github.repository import read_pull
from bot.github.transport import GitHubUnavailable, Refused, ignore_not_found
from bot.service.database import UNFINISHED, jobs
from bot.service.history import CAUSE, has_result
from bot.service.job import Job
from bot.service.queue import Queue

# Each costs a call to GitHub.
PULLS_PER_ROUND = 200


async def delete_old_jobs(queue: Queue, app: App, keep_days: float, after: float) -> float:
    """The mark is a job's id. Rounds go through the table and start over, so kept jobs block no others."""
    old = ~UNFINISHED & (jobs.c.created_at < queue.clock() - keep_days * 86_400)
    samples = await asyncio.to_thread(_one_of_each_pull, queue, old, int(after))
    for job in samples:
        await asyncio.to_thread(_delete, queue, job, old & ~await _needed(job, app))
    return samples[-1].id if len(samples) == PULLS_PER_ROUND else 0


def _one_of_each_pull(queue: Queue, old: sa.ColumnElement[bool], after: int) -> list[Job]:
    newest = sa.func.max(jobs.c.id)
    ids = sa.select(newest).where(old).group_by(jobs.c.repository_id, jobs.c.pull).having(newest > after)
    rows = sa.select(*jobs.c["id", "key", "pull", "head", "event"]).order_by(jobs.c.id)
    with queue.engine.connect() as db:
        chosen = db.scalars(ids.order_by(newest).limit(PULLS_PER_ROUND)).all()
        return [Job.model_validate(row._asdict()) for row in db.execute(rows.where(jobs.c.id.in_(chosen)))]


async def _needed(job: Job, app: App) -> sa.ColumnElement[bool]:
    """The comment rests on each lane's newest result, and trust on who pushed and approved the head."""
    if job.is_group:
        return sa.false()
    vouching: sa.ColumnElement[bool] = CAUSE.in_((Cause.PUSHED, Cause.APPROVE))
    # Without an answer, it counts as open.
    with suppress(Refused, GitHubUnavailable):
        pull = None
        with ignore_not_found():
            pull = await read_pull(app.on(job.event.repository), job.pull)
        if pull is None or not pull.is_open:
            return sa.false()
        vouching &= jobs.c.head == pull.head
    newest = (
        sa.select(sa.func.coalesce(sa.func.max(jobs.c.id), 0))
        .where(_of_its_pull(job), jobs.c.lane == lane, jobs.c.superseded.is_(None), has_result(lane))
        .correlate(None)
        .scalar_subquery()
        for lane in Lane
    )
    return vouching | jobs.c.id.in_(list(newest))


def _delete(queue: Queue, job: Job, which: sa.ColumnElement[bool]) -> None:
    with queue.writing() as db:
        db.execute(jobs.delete().where(_of_its_pull(job), which))


def _of_its_pull(job: Job) -> sa.ColumnElement[bool]:
    return (jobs.c.repository_id == job.event.repository.id) & (jobs.c.pull == job.pull)
