"""Hands out the GPU pools' slots. Every worker does this, and a unique index settles their races."""

from collections import defaultdict
from contextlib import suppress

import sqlalchemy as sa

from bot.service.database import UNFINISHED, jobs
from bot.service.job import Stage
from bot.service.lane.pools import PoolJob, fair_order, free_slot, position_range
from bot.service.queue import Queue

_WAITING = (jobs.c.stage == Stage.QUEUE) & jobs.c.slot.is_(None) & jobs.c.superseded.is_(None)
_POOL_JOBS = sa.select(*jobs.c["pool", "id", "repository_id", "capacity", "slot", "position"]).where(
    UNFINISHED, _WAITING | jobs.c.slot.is_not(None)
)


def schedule(queue: Queue) -> None:
    """Gives each pool's next job a slot if one is free. Otherwise updates the waiting jobs' positions."""
    for pool, pool_jobs in _jobs_by_pool(queue).items():
        if all(job.slot is not None for job in pool_jobs):
            continue
        waiting = fair_order(pool_jobs, _last_served(queue, pool))
        slot = free_slot(waiting[0], pool_jobs)
        if slot is not None:
            # If another worker has just filled the slot, the next round finds another.
            with suppress(sa.exc.IntegrityError):
                _wake(queue, waiting[0], slot=slot, admitted_at=queue.clock())
            continue
        for position, job in enumerate(waiting, 1):
            if job.position not in position_range(position):
                _wake(queue, job, position=position)


def _jobs_by_pool(queue: Queue) -> dict[str, list[PoolJob]]:
    pools = defaultdict(list)
    with queue.engine.connect() as db:
        for pool, *job in db.execute(_POOL_JOBS):
            pools[pool].append(PoolJob(*job))
    return pools


def _last_served(queue: Queue, pool: str) -> dict[int, float]:
    served = sa.select(jobs.c.repository_id, sa.func.max(jobs.c.admitted_at))
    served = served.where(jobs.c.pool == pool, jobs.c.admitted_at.is_not(None))
    with queue.engine.connect() as db:
        return dict(db.execute(served.group_by(jobs.c.repository_id)).all())


def _wake(queue: Queue, job: PoolJob, **news: float) -> None:
    """Updates and nudges a job, unless another worker has already done so."""
    as_seen = (jobs.c.id == job.id, jobs.c.position.is_not_distinct_from(job.position), _WAITING)
    with queue.writing() as db:
        db.execute(jobs.update().where(*as_seen).values(nudged=True, **news))
