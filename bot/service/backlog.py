"""Queues the pull requests that were open at installation, and paces all work that nobody waits for.

An organisation may have thousands. Started at once, they would use up GitHub's rate limits, and every new
pull request would wait behind them.
"""

import asyncio

import sqlalchemy as sa

from bot.github.client import Client
from bot.github.events import Cause, PullEvent
from bot.github.repository import open_pulls
from bot.service.database import UNFINISHED, jobs
from bot.service.job import Job, Stage, Transition
from bot.service.queue import Queue

# For each installation. A review takes about 20 calls, of 5,000 an hour, and 3 to 5 of the 500 writes.
REVIEWS_AN_HOUR, REVIEWS_AT_ONCE = 60, 4
# Looking at a repository takes 1 to 4 calls, and one more for every 100 open pull requests.
REPOSITORIES_AN_HOUR, REPOSITORIES_A_ROUND = 300, 10

_WAITING = UNFINISHED & (jobs.c.stage == Stage.BACKLOG)
_IS_PULL = jobs.c.pull > 0


async def queue_open_pulls(job: Job, client: Client) -> Transition:
    pulls = (each for each in await open_pulls(client) if not (each.draft or each.is_archived))
    found = (
        (each.number, PullEvent(cause=Cause.FOUND_OPEN, repository=job.event.repository, head=each.head))
        for each in pulls
    )
    return Transition(job=job.at(Stage.DONE), found_open=tuple(found))


async def release_backlog(queue: Queue, mark: float) -> float:
    """Moves as many jobs on to triage as each installation has room for."""
    await asyncio.to_thread(_release, queue)
    return mark


def _release(queue: Queue) -> None:
    now = queue.clock()
    with queue.engine.connect() as db:
        installations = db.scalars(sa.select(jobs.c.installation).where(_WAITING).distinct()).all()
        chosen = [job for each in installations for job in _next_jobs(db, each, now)]
    if chosen:
        release = jobs.update().where(_WAITING, jobs.c.id.in_(chosen))
        with queue.writing() as db:
            # A review's age, and its duration in the metrics, count from here.
            db.execute(release.values(stage=Stage.TRIAGE, released_at=now, created_at=now))


def _next_jobs(db: sa.Connection, installation: int, now: float) -> list[int]:
    own, in_this_hour = jobs.c.installation == installation, jobs.c.released_at > now - 3600

    def count(*which: sa.ColumnElement[bool]) -> int:
        return db.scalar(sa.select(sa.func.count()).where(own, *which)) or 0

    def oldest(kind: sa.ColumnElement[bool], most: int) -> list[int]:
        waiting = sa.select(jobs.c.id).where(own, _WAITING, kind).order_by(jobs.c.id)
        return list(db.scalars(waiting.limit(max(most, 0))))

    has_room = (
        count(_IS_PULL, in_this_hour) < REVIEWS_AN_HOUR
        and count(_IS_PULL, UNFINISHED, jobs.c.released_at.is_not(None)) < REVIEWS_AT_ONCE
        # Only when a worker is free, so that a new pull request is next in line, or nearly.
        and not count(UNFINISHED, jobs.c.stage == Stage.SWEEP, jobs.c.holder.is_(None))
    )
    repositories = min(REPOSITORIES_A_ROUND, REPOSITORIES_AN_HOUR - count(~_IS_PULL, in_this_hour))
    return [*oldest(_IS_PULL, int(has_room)), *oldest(~_IS_PULL, repositories)]
