"""The job queue: rows that workers lease. A worker that has lost its lease can change nothing."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache

import sqlalchemy as sa

from bot.github.events import (
    NO_COMMIT,
    AnyDelivery,
    Cause,
    Delivery,
    Lane,
    PullEvent,
    RepositoryEvents,
    RunUpdate,
)
from bot.service.database import UNFINISHED, insert, jobs, pauses, periodic_tasks
from bot.service.job import (
    DEFAULT_BRANCH,
    MERGE_GROUP,
    OPEN_PULLS,
    PENDING,
    DispatchedRun,
    Job,
    ReviewPlan,
    Stage,
    Transition,
)
from bot.service.lane.pools import pool_key

_RESET = {"holder": None, "due_at": 0, "attempts": 0, "strikes": 0, "error": None}
_SAVED = {"stage", "head", "plan", "check_id", "outcome", "request", "dispatched", "run_id"}
_CAN_WAIT = (Cause.INSTALLED, Cause.FOUND_OPEN, Cause.SCHEDULED)

# This many deliveries in a second count as a flood.
FLOOD = 100
# A delivery and GitHub's id for it.
ReceivedDelivery = tuple[str, AnyDelivery]
CAUSE = jobs.c.event["cause"].as_string()


@dataclass(frozen=True)
class StoredEvent:
    event: PullEvent
    at: float


@dataclass(frozen=True)
class Queue:
    engine: sa.Engine
    clock: Callable[[], float] = time.time
    # The repository that this process served last, at each set of stages.
    _served: dict[tuple[Stage, ...], int] = field(default_factory=dict, compare=False)
    # When this process stored its latest deliveries.
    _arrived: deque[float] = field(default_factory=lambda: deque(maxlen=FLOOD), compare=False)
    # The delivery that the database last refused, until it takes one.
    _refused: deque[ReceivedDelivery] = field(default_factory=lambda: deque(maxlen=1), compare=False)
    _sqlite_lock: threading.Lock = field(default_factory=threading.Lock, compare=False)

    def add(self, *deliveries: ReceivedDelivery) -> None:
        """Stores one job for each pull request that a delivery concerns. A redelivery adds nothing."""
        try:
            with self.writing() as db:
                _store(db, deliveries, self.clock())
        except sa.exc.OperationalError:
            self._refused.extend(deliveries)
            raise
        self._refused.clear()
        self._arrived.extend([self.clock()] * len(deliveries))

    def try_writing(self) -> None:
        """Raises if the database takes no writes.

        A full disk may have room for a small write and none for a job, so a refused delivery is tried too.
        """
        now = self.clock()
        row = insert(self.engine, periodic_tasks).values(name="health", due_at=0, mark=now)
        with self.writing() as db:
            db.execute(row.on_conflict_do_update(index_elements=["name"], set_={"mark": now}))
        if refused := tuple(self._refused):
            self.add(*refused)

    @property
    def is_flooded(self) -> bool:
        return len(self._arrived) == FLOOD and self.clock() - self._arrived[0] < 1

    def claim(self, stages: Collection[Stage], lease: float, avoid: Collection[int] = ()) -> Job | None:
        """Leases the next job that is due at one of these stages, skipping the installations in `avoid`."""
        stages, now = tuple(stages), self.clock()
        find, take = _claim_statements(stages)
        last, due = self._served.get(stages, 0), {"now": now, "avoid": list(avoid)}
        try:
            with self.engine.connect() as db:
                found = db.scalar(find, {**due, "after": last}) if last else None
                if not (found := found or db.scalar(find, {**due, "after": 0})):
                    return None
                # SQLite has not locked the row, so `take` checks again that it is due.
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
        """Extends the lease. False if another worker has the job, or it is a sweep that was superseded."""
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
        """Records a dispatch before it is sent; None undoes that. False if it must not be sent."""
        wanted = jobs.c.superseded.is_(None) if dispatched else sa.true()
        record = _held(job).where(wanted).values(dispatched=dispatched.model_dump() if dispatched else None)
        with self.writing() as db:
            return db.execute(record).rowcount == 1

    def advance(self, transition: Transition) -> None:
        """Saves a stage's result and ends the lease. Does nothing if the lease was lost."""
        job = transition.job
        saved = {**job.model_dump(mode="json", include=_SAVED), **_RESET, **_pool_columns(job)}
        saved["superseded"] = sa.func.coalesce(jobs.c.superseded, job.superseded)
        if transition.wait:
            saved["due_at"] = self.clock() + transition.wait
        with self.writing() as db:
            if not db.execute(_held(job).values(saved)).rowcount:
                return
            if transition.supersede:
                reviews = jobs.update().where(*_other_reviews(job, Lane.CPU))
                db.execute(reviews.values(superseded=transition.supersede))
            if transition.revoke:
                pending = jobs.update().where(*_other_reviews(job, Lane.GPU), jobs.c.stage.in_(PENDING))
                db.execute(pending.values(superseded=transition.revoke))
            _publish_superseded(db, *_same_pull(job))
            _add_follow_ups(db, transition, self.clock())

    def pause(self, installation: int, wait: float) -> None:
        """Keeps all workers from taking the installation's jobs for `wait` seconds."""
        end = self.clock() + wait
        new = insert(self.engine, pauses).values(installation=installation, ends_at=end)
        longer = new.on_conflict_do_update(
            index_elements=["installation"], set_={"ends_at": end}, where=pauses.c.ends_at < end
        )
        with self.writing() as db:
            db.execute(longer)

    def current_plan(self, job: Job) -> ReviewPlan | None:
        """The plan of the pull request's current CPU review, finished or not."""
        current = self.latest(job, Lane.CPU)
        return current.plan if current else None

    def latest(self, job: Job, lane: Lane) -> Job | None:
        """The newest other review of this job's pull request that was accepted and not cancelled."""
        accepted = jobs.c.request if lane is Lane.GPU else jobs.c.plan
        return self._newest(*_other_reviews(job, lane), accepted.is_not(None))

    def latest_result(self, job: Job, lane: Lane) -> Job | None:
        """The newest other review of this job's pull request that has a result. Refusals do not count."""
        return self._newest(*_other_reviews(job, lane), has_result(lane))

    def is_reviewed_elsewhere(self, job: Job, head: str) -> bool:
        """Whether another pull request has a current review of this commit, and is not skipped."""
        others = (jobs.c.repository_id == job.event.repository.id, jobs.c.pull > 0, jobs.c.pull != job.pull)
        reviewed = (jobs.c.plan.is_not(None), jobs.c.plan["skipped"].as_string().is_(None))
        return bool(self._newest(*others, jobs.c.head == head, jobs.c.superseded.is_(None), *reviewed))

    def events(self, job: Job, *causes: Cause, head: str | None = None) -> list[StoredEvent]:
        """The pull request's events with these causes, oldest first."""
        which = (*_same_pull(job), jobs.c.head == head if head else sa.true(), CAUSE.in_(causes))
        with self.engine.connect() as db:
            rows = db.execute(sa.select(jobs.c.event, jobs.c.created_at).where(*which).order_by(jobs.c.id))
            return [StoredEvent(PullEvent.model_validate(event), at) for event, at in rows]

    def senders(self, job: Job, head: str, cause: Cause) -> frozenset[str]:
        """Who pushed or approved this commit in the pull request, with write access or without."""
        # Compare the event's own head: triage moves a late delivery's job to the newest commit.
        events = (record.event for record in self.events(job, cause, head=head))
        return frozenset(event.sender for event in events if event.head == head and event.sender)

    def _newest(self, *which: sa.ColumnElement[bool]) -> Job | None:
        with self.engine.connect() as db:
            row = db.execute(sa.select(jobs).where(*which).order_by(jobs.c.id.desc()).limit(1)).first()
        return Job.model_validate(row._asdict()) if row else None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._write_lock(), self.engine.begin() as db:
            yield db

    def _write_lock(self) -> AbstractContextManager[object]:
        """Queues this process's writers. SQLite allows one at a time, and makes the rest sleep and retry."""
        return self._sqlite_lock if self.engine.name == "sqlite" else nullcontext()


def _held(job: Job) -> sa.Update:
    return jobs.update().where(jobs.c.id == job.id, jobs.c.holder == job.holder)


def _pool_columns(job: Job) -> dict[str, object]:
    """The job's pool columns. Its slot is freed once it has no run and will start none."""
    if not job.request or not job.request.pool:
        return {}
    pool = job.request.pool
    keeps_slot = job.is_pending or (job.may_be_running and job.stage != Stage.DONE)
    joined = {"pool": pool_key(job.event.repository.installation, pool), "capacity": pool.jobs}
    return joined if keeps_slot else {**joined, "slot": None}


def _publish_superseded(db: sa.Connection, *which: sa.ColumnElement[bool]) -> None:
    """Moves superseded jobs straight to `publish`, which cancels their checks.

    A leased job waits for its worker to release it, or that worker could still set the check in progress.
    """
    idle = (jobs.c.stage.in_(PENDING), jobs.c.holder.is_(None))
    superseded = jobs.update().where(*which, *idle, jobs.c.superseded.is_not(None))
    db.execute(superseded.values(stage=Stage.PUBLISH, **_RESET))


@cache
def _claim_statements(stages: tuple[Stage, ...]) -> tuple[sa.Executable, sa.Executable]:
    """Builds the statements that find the next job and lease it. Repositories take turns, oldest job first.

    `find` looks in the first repository whose id is above `after`. Cached, as building costs more than
    running.
    """
    now, other = sa.bindparam("now", type_=sa.Double), jobs.alias()
    busy = sa.exists().where(
        other.c.repository_id == jobs.c.repository_id,
        other.c.pull == jobs.c.pull,
        other.c.id != jobs.c.id,
        other.c.holder.is_not(None),
        other.c.stage != Stage.SWEEP,
    )
    # A nudge does not shorten the wait after a failure.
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
        elif isinstance(delivery, RepositoryEvents):
            subject = OPEN_PULLS if delivery.cause is Cause.INSTALLED else DEFAULT_BRANCH
            for each in delivery.repositories:
                event = PullEvent(cause=delivery.cause, repository=each, head=NO_COMMIT)
                new.append((f"{delivery_id}/{each.id}", subject, event))
        else:
            new += ((delivery_id, pull, delivery.event) for pull in sorted(_pulls(db, delivery)))
    _insert_jobs(db, new, now)


def _add_follow_ups(db: sa.Connection, transition: Transition, now: float) -> None:
    events = filter(None, (transition.follow_up, *transition.command_events))
    placed = [*((transition.job.pull, event) for event in events), *transition.found_open]
    _insert_jobs(db, [(str(uuid.uuid4()), pull, event) for pull, event in placed], now)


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
            "stage": Stage.BACKLOG if event.cause in _CAN_WAIT else Stage.TRIAGE,
            "due_at": 0,
            "created_at": now,
        }
        for name, pull, event in new
    ]
    if rows:
        db.execute(insert(db.engine, jobs).on_conflict_do_nothing(index_elements=["key"]), rows)


def _nudge(db: sa.Connection, update: RunUpdate) -> None:
    """Wakes the job that follows this workflow run, or the jobs that have not found their run yet."""
    # A leased job may be learning its run's id just now.
    awaits_run = sa.true() if update.was_dispatched else jobs.c.holder.is_not(None)
    concerned = (jobs.c.run_id == update.run_id) | (jobs.c.run_id.is_(None) & awaits_run)
    has_run = (UNFINISHED, jobs.c.repository_id == update.repository_id, jobs.c.dispatched.is_not(None))
    db.execute(jobs.update().where(*has_run, concerned).values(nudged=True))


def _same_pull(job: Job) -> tuple[sa.ColumnElement[bool], ...]:
    same = (jobs.c.repository_id == job.event.repository.id, jobs.c.pull == job.pull)
    return (*same, jobs.c.head == job.head) if job.is_group else same


def _other_reviews(job: Job, lane: Lane) -> tuple[sa.ColumnElement[bool], ...]:
    current = (jobs.c.stage.not_in((Stage.BACKLOG, Stage.TRIAGE)), jobs.c.superseded.is_(None))
    return *_same_pull(job), jobs.c.id != job.id, jobs.c.lane == lane, *current


def has_result(lane: Lane) -> sa.ColumnElement[bool]:
    accepted = jobs.c.request.is_not(None) if lane is Lane.GPU else sa.true()
    return accepted & jobs.c.outcome.is_not(None)
