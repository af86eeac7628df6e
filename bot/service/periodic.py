"""Periodic tasks that one worker does for all, such as deleting old jobs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from bot.github.client import App
from bot.github.events import Cause, Lane
from bot.github.repository import read_pull
from bot.github.transport import GitHubUnavailable, Refused, ignore_not_found
from bot.service.database import UNFINISHED, insert, jobs, periodic_tasks
from bot.service.job import MERGE_GROUP, OPEN_PULLS, Job
from bot.service.queue import CAUSE, Queue, has_result

# Each pull request costs a call to GitHub.
PULLS_PER_ROUND = 200

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PeriodicTask:
    name: str
    interval: float
    # Does one round. It gets the mark that the last complete round returned, or 0, and returns the next.
    do: Callable[[float], Awaitable[float]]


async def do_if_due(task: PeriodicTask, queue: Queue) -> None:
    """Runs a round if one is due. It times out before the next, so rounds need no lock and never overlap."""
    mark = await asyncio.to_thread(_take, task, queue)
    if mark is None:
        return
    try:
        async with asyncio.timeout(task.interval):
            changes = {"mark": await task.do(mark)}
    except (GitHubUnavailable, Refused, TimeoutError) as error:
        log.warning("%s is put off: %s", task.name, str(error) or "the round's time is up")
        if not (isinstance(error, GitHubUnavailable) and error.wait):
            return
        changes = {"due_at": queue.clock() + max(error.wait, task.interval)}
    await asyncio.to_thread(_save, task, queue, changes)


def _take(task: PeriodicTask, queue: Queue) -> float | None:
    now = queue.clock()
    first = insert(queue.engine, periodic_tasks).values(name=task.name, due_at=now + task.interval, mark=0)
    take = first.on_conflict_do_update(
        index_elements=["name"], set_={"due_at": now + task.interval}, where=periodic_tasks.c.due_at <= now
    )
    with queue.writing() as db:
        mark: float | None = db.scalar(take.returning(periodic_tasks.c.mark))
        return mark


def _save(task: PeriodicTask, queue: Queue, changes: dict[str, float]) -> None:
    with queue.writing() as db:
        db.execute(periodic_tasks.update().where(periodic_tasks.c.name == task.name).values(changes))


async def delete_old_jobs(queue: Queue, app: App, keep_days: float, after: float) -> float:
    """Deletes the old jobs of the next few pull requests. Returns the job id to go on from, or 0."""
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
    """Selects what an open pull request needs: each lane's last result, and the head's push and approvals."""
    if job.is_scheduled:
        # The next sweep goes on from the last.
        swept = sa.select(sa.func.coalesce(sa.func.max(jobs.c.id), 0)).where(jobs.c.plan.is_not(None))
        return jobs.c.id == swept.where(_of_its_pull(job)).correlate(None).scalar_subquery()
    if job.pull in (MERGE_GROUP, OPEN_PULLS):
        return sa.false()
    vouching: sa.ColumnElement[bool] = CAUSE.in_((Cause.PUSHED, Cause.APPROVE))
    # If GitHub does not answer, assume that it is open.
    with suppress(Refused, GitHubUnavailable):
        pull = None
        with ignore_not_found:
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
