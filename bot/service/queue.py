"""Jobs as rows with leases. A worker that has lost its lease can change nothing."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache

import sqlalchemy as sa

from bot.github.events import Cause, Delivery, Lane, PullEvent, RunUpdate
from bot.service.database import UNFINISHED, insert, jobs, pauses
from bot.service.history import History, other_reviews, same_pull
from bot.service.job import MERGE_GROUP, PENDING, DispatchedRun, Job, Stage, Transition
from bot.service.lane.pools import pool_key

_RESET = {"holder": None, "due_at": 0, "attempts": 0, "strikes": 0, "error": None}
_SAVED = {"stage", "head", "plan", "check_id", "outcome", "request", "dispatched", "run_id"}

# Deliveries in a second.
FLOOD = 100
# With GitHub's id for it.
ReceivedDelivery = tuple[str, Delivery | RunUpdate]


@dataclass(frozen=True)
class Queue(History):
    clock: Callable[[], float] = time.time
    # The repository that this process served last, at each set of stages.
    _served: dict[tuple[Stage, ...], int] = field(default_factory=dict, compare=False)
    # When this process stored its latest deliveries.
    _arrived: deque[float] = field(default_factory=lambda: deque(maxlen=FLOOD), compare=False)
    _sqlite_lock: threading.Lock = field(default_factory=threading.Lock, compare=False)

    def add(self, *deliveries: ReceivedDelivery) -> None:
        """Stores one job for each pull request that a delivery concerns. A redelivery adds nothing."""
        with self.writing() as db:
            _store(db, deliveries, self.clock())
        self._arrived.extend([self.clock()] * len(deliveries))

    @property
    def is_flooded(self) -> bool:
        return len(self._arrived) == FLOOD and self.clock() - self._arrived[0] < 1

    def claim(self, stages: Collection[Stage], lease: float, avoid: Collection[int] = ()) -> Job | None:
        """The next job that is due at one of these stages, and is not of an installation to `avoid`."""
        stages, now = tuple(stages), self.clock()
        find, take = _claim_statements(stages)
        last, due = self._served.get(stages, 0), {"now": now, "avoid": list(avoid)}
        try:
            with self.engine.connect() as db:
                found = db.scalar(find, {**due, "after": last}) if last else None
                if not (found := found or db.scalar(find, {**due, "after": 0})):
                    return None
                # SQLite has locked nothing yet, so ask again whether it is due.
                lease_on = {"found": found, "now": now, "until": now + lease, "taker": uuid.uuid4().hex}
                with self._write_lock():
                    row = db.execute(take, lease_on).mappings().first()
                    db.commit()
        except sa.exc.IntegrityError:
            # Another worker took a job of the same pull request in the same instant.
            return None
        if row is None:
            return None
        self._served[stages] = row["repository_id"]
        return Job.model_validate(dict(row))

    def renew(self, job: Job, lease: float) -> bool:
        """False if the job has passed to another worker, or is a sweep that was superseded."""
        wanted = (jobs.c.stage != Stage.SWEEP) | jobs.c.superseded.is_(None)
        with self.writing() as db:
            return db.execute(_held(job).where(wanted).values(due_at=self.clock() + lease)).rowcount == 1

    def release(self, job: Job, wait: float = 0, error: str | None = None, strike: bool = False) -> None:
        """Hands the job back, for another try at its stage."""
        error = error.replace("\0", "") if error else job.error
        due_at, strikes = self.clock() + wait, job.strikes + strike
        with self.writing() as db:
            db.execute(_held(job).values(holder=None, due_at=due_at, strikes=strikes, error=error))
            _publish_superseded(db, jobs.c.id == job.id)

    def record_dispatch(self, job: Job, dispatched: DispatchedRun | None) -> bool:
        """Before a dispatch is sent, and undone if it is refused. False if it must not be sent."""
        wanted = jobs.c.superseded.is_(None) if dispatched else sa.true()
        record = _held(job).where(wanted).values(dispatched=dispatched.model_dump() if dispatched else None)
        with self.writing() as db:
            return db.execute(record).rowcount == 1

    def advance(self, transition: Transition) -> None:
        job = transition.job
        saved = {**job.model_dump(mode="json", include=_SAVED), **_RESET, **_pool_columns(job)}
        saved["superseded"] = sa.func.coalesce(jobs.c.superseded, job.superseded)
        if transition.wait:
            saved["due_at"] = self.clock() + transition.wait
        with self.writing() as db:
            if not db.execute(_held(job).values(saved)).rowcount:
                return
            if transition.supersede:
                reviews = jobs.update().where(*other_reviews(job, Lane.CPU))
                db.execute(reviews.values(superseded=transition.supersede))
            if transition.revoke:
                pending = jobs.update().where(*other_reviews(job, Lane.GPU), jobs.c.stage.in_(PENDING))
                db.execute(pending.values(superseded=transition.revoke))
            _publish_superseded(db, *same_pull(job))
            _add_follow_ups(db, transition, self.clock())

    def pause(self, installation: int, wait: float) -> None:
        """Keeps every worker from the installation's jobs."""
        end = self.clock() + wait
        new = insert(self.engine, pauses).values(installation=installation, ends_at=end)
        longer = new.on_conflict_do_update(
            index_elements=["installation"], set_={"ends_at": end}, where=pauses.c.ends_at < end
        )
        with self.writing() as db:
            db.execute(longer)

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._write_lock(), self.engine.begin() as db:
            yield db

    def _write_lock(self) -> AbstractContextManager[object]:
        """SQLite has one writer and lets the others sleep and retry, so this process's own stand in line."""
        return self._sqlite_lock if self.engine.name == "sqlite" else nullcontext()


def _held(job: Job) -> sa.Update:
    return jobs.update().where(jobs.c.id == job.id, jobs.c.holder == job.holder)


def _pool_columns(job: Job) -> dict[str, object]:
    """A job gives up its slot once nothing of it is, or will be, on a runner."""
    if not job.request or not job.request.pool:
        return {}
    pool = job.request.pool
    keeps_slot = job.is_pending or (job.may_be_running and job.stage != Stage.DONE)
    joined = {"pool": pool_key(job.event.repository.installation, pool), "capacity": pool.jobs}
    return joined if keeps_slot else {**joined, "slot": None}


def _publish_superseded(db: sa.Connection, *which: sa.ColumnElement[bool]) -> None:
    """Superseded jobs go straight on to cancel their check.

    One that is held waits for its worker to let go, or that worker might yet set the check in progress.
    """
    idle = (jobs.c.stage.in_(PENDING), jobs.c.holder.is_(None))
    superseded = jobs.update().where(*which, *idle, jobs.c.superseded.is_not(None))
    db.execute(superseded.values(stage=Stage.PUBLISH, **_RESET))


@cache
def _claim_statements(stages: tuple[Stage, ...]) -> tuple[sa.Executable, sa.Executable]:
    """To find a job in the first repository whose id is above `after`, and to take it.

    Built once: every idle loop claims several times a second, and building costs more than running.
    """
    now, other = sa.bindparam("now", type_=sa.Double), jobs.alias()
    busy = sa.exists().where(
        other.c.repository_id == jobs.c.repository_id,
        other.c.pull == jobs.c.pull,
        other.c.id != jobs.c.id,
        other.c.holder.is_not(None),
        other.c.stage != Stage.SWEEP,
    )
    # News does not cut short the wait after a failure.
    woken = jobs.c.nudged & jobs.c.holder.is_(None) & jobs.c.error.is_(None)
    due = (UNFINISHED, jobs.c.stage.in_(stages), (jobs.c.due_at <= now) | woken, ~busy)
    paused = sa.exists().where(pauses.c.installation == jobs.c.installation, pauses.c.ends_at > now)
    avoided = sa.func.coalesce(jobs.c.installation, 0).in_(sa.bindparam("avoid", expanding=True))
    find = sa.select(jobs.c.id).where(jobs.c.repository_id > sa.bindparam("after"), ~avoided, *due, ~paused)
    abandoned = jobs.c.holder.is_not(None)
    take = jobs.update().values(
        holder=sa.bindparam("taker"),
        due_at=sa.bindparam("until"),
        nudged=False,
        attempts=jobs.c.attempts + 1,
        strikes=jobs.c.strikes + sa.case((abandoned, 1), else_=0),
        error=sa.case((abandoned, "the worker died, or lost its database"), else_=jobs.c.error),
    )
    return (
        find.order_by(jobs.c.repository_id, jobs.c.id).limit(1).with_for_update(skip_locked=True, of=jobs),
        take.where(jobs.c.id == sa.bindparam("found"), *due).returning(jobs),
    )


def _store(db: sa.Connection, deliveries: Sequence[ReceivedDelivery], now: float) -> None:
    new: list[tuple[str, int, PullEvent]] = []
    for delivery_id, delivery in deliveries:
        if isinstance(delivery, RunUpdate):
            _nudge(db, delivery)
        else:
            new += ((delivery_id, pull, delivery.event) for pull in sorted(_pulls(db, delivery)))
    _insert_jobs(db, new, now)


def _add_follow_ups(db: sa.Connection, transition: Transition, now: float) -> None:
    events = filter(None, (transition.follow_up, *transition.command_events))
    _insert_jobs(db, [(str(uuid.uuid4()), transition.job.pull, event) for event in events], now)


def _pulls(db: sa.Connection, delivery: Delivery) -> set[int]:
    event, pulls = delivery.event, set(delivery.pulls)
    if event.cause == Cause.RERUN:
        same_commit = (jobs.c.repository_id == event.repository.id, jobs.c.head == event.head)
        pulls.update(db.scalars(sa.select(jobs.c.pull).where(*same_commit)))
    return {MERGE_GROUP} if event.group else pulls


def _insert_jobs(db: sa.Connection, new: Iterable[tuple[str, int, PullEvent]], now: float) -> None:
    rows = [
        {
            "key": f"{name}/{pull}",
            "repository_id": event.repository.id,
            "installation": event.repository.installation,
            "pull": pull,
            "head": event.head,
            "event": event.model_dump(mode="json", exclude_none=True),
            "lane": event.cause.lane,
            "stage": Stage.TRIAGE,
            "due_at": 0,
            "created_at": now,
        }
        for name, pull, event in new
    ]
    if rows:
        db.execute(insert(db.engine, jobs).on_conflict_do_nothing(index_elements=["key"]), rows)


def _nudge(db: sa.Connection, update: RunUpdate) -> None:
    """Wakes the job that follows this run, or those that have yet to find theirs."""
    # A held job may be learning its run's id just now.
    awaits_run = sa.true() if update.was_dispatched else jobs.c.holder.is_not(None)
    concerned = (jobs.c.run_id == update.run_id) | (jobs.c.run_id.is_(None) & awaits_run)
    has_run = (UNFINISHED, jobs.c.repository_id == update.repository_id, jobs.c.dispatched.is_not(None))
    db.execute(jobs.update().where(*has_run, concerned).values(nudged=True))
