"""Jobs as rows with leases. A worker that has lost its lease can change nothing."""

import time
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from bot.github.events import Cause, Delivery, Event
from bot.service.database import jobs
from bot.service.job import Job, Move, Plan, Stage

_FRESH = {"holder": None, "due_at": 0, "attempts": 0, "strikes": 0, "error": None}
# Spelt out, with no parameter, so that the partial index on it applies.
_UNFINISHED = jobs.c.stage != sa.literal_column("'done'")


@dataclass(frozen=True)
class Queue:
    engine: sa.Engine
    clock: Callable[[], float] = time.time

    def add(self, delivery_id: str, delivery: Delivery) -> None:
        """One job for each pull request concerned. A redelivery adds nothing."""
        event, pulls = delivery.event, set(delivery.pulls)
        with self.engine.begin() as db:
            if event.cause == Cause.RERUN:
                same_commit = (jobs.c.repository_id == event.repository.id, jobs.c.head == event.head)
                pulls.update(db.scalars(sa.select(jobs.c.pull).where(*same_commit)))
            for pull in sorted(pulls):
                self._insert(db, f"{delivery_id}/{pull}", pull, event)

    def claim(self, stages: Collection[Stage], lease: float) -> Job | None:
        """The oldest job that is due at one of these stages, if there is one."""
        now, other = self.clock(), jobs.alias()
        busy = sa.exists().where(
            other.c.repository_id == jobs.c.repository_id,
            other.c.pull == jobs.c.pull,
            other.c.id != jobs.c.id,
            other.c.holder.is_not(None),
            other.c.stage != Stage.SWEEP,
        )
        due = (_UNFINISHED, jobs.c.stage.in_(stages), jobs.c.due_at <= now, ~busy)
        oldest = sa.select(jobs.c.id).where(*due).order_by(jobs.c.id).limit(1)
        abandoned = jobs.c.holder.is_not(None)
        take = jobs.update().values(
            holder=uuid.uuid4().hex,
            due_at=now + lease,
            attempts=jobs.c.attempts + 1,
            strikes=jobs.c.strikes + sa.case((abandoned, 1), else_=0),
            error=sa.case((abandoned, "the worker died, or lost its database"), else_=jobs.c.error),
        )
        try:
            with self.engine.begin() as db:
                found = db.scalar(oldest.with_for_update(skip_locked=True, of=jobs))
                if found is None:
                    return None
                # SQLite has locked nothing yet, so ask again whether it is due.
                row = db.execute(take.where(jobs.c.id == found, *due).returning(jobs)).mappings().first()
        except sa.exc.IntegrityError:
            # Another worker took a job of the same pull request in the same instant.
            return None
        return Job.model_validate(dict(row)) if row else None

    def renew(self, job: Job, lease: float) -> bool:
        """False if the job has passed to another worker, or is a sweep that was superseded."""
        wanted = (jobs.c.stage != Stage.SWEEP) | jobs.c.superseded.is_(None)
        with self.engine.begin() as db:
            return db.execute(_held(job).where(wanted).values(due_at=self.clock() + lease)).rowcount == 1

    def release(self, job: Job, wait: float = 0, error: str | None = None, strike: bool = False) -> None:
        """Hands the job back, for another try at its stage."""
        error = error.replace("\0", "") if error else job.error
        back = {
            "holder": None,
            "due_at": self.clock() + wait,
            "strikes": job.strikes + strike,
            "error": error,
        }
        with self.engine.begin() as db:
            db.execute(_held(job).values(back))
            _cut_short(db, jobs.c.id == job.id)

    def advance(self, move: Move) -> None:
        job = move.job
        saved = job.model_dump(mode="json", include={"stage", "head", "plan", "check_id", "outcome"})
        superseded = sa.func.coalesce(jobs.c.superseded, job.superseded)
        with self.engine.begin() as db:
            if not db.execute(_held(job).values(**saved, **_FRESH, superseded=superseded)).rowcount:
                return
            if move.supersede:
                db.execute(jobs.update().where(*_other_reviews(job)).values(superseded=move.supersede))
                _cut_short(db, *_same_pull(job))
            if move.follow_up:
                self._insert(db, f"{uuid.uuid4()}/{job.pull}", job.pull, move.follow_up)

    def standing_plan(self, job: Job) -> Plan | None:
        """The review, finished or not, that speaks for this job's pull request."""
        with self.engine.connect() as db:
            plan = db.scalar(sa.select(jobs.c.plan).where(*_other_reviews(job), jobs.c.plan.is_not(None)))
        return Plan.model_validate(plan) if plan else None

    def pushers(self, job: Job, head: str) -> frozenset[str]:
        """Who has put this commit forward in this job's pull request."""
        with self.engine.connect() as db:
            rows = db.scalars(sa.select(jobs.c.event).where(*_same_pull(job), jobs.c.head == head))
            events = [Event.model_validate(row) for row in rows]
        return frozenset(e.sender for e in events if e.cause == Cause.PUSHED and e.head == head and e.sender)

    def _insert(self, db: sa.Connection, key: str, pull: int, event: Event) -> None:
        insert = sqlite.insert(jobs) if self.engine.name == "sqlite" else postgresql.insert(jobs)
        row = {
            "key": key,
            "repository_id": event.repository.id,
            "pull": pull,
            "head": event.head,
            "event": event.model_dump(mode="json"),
            "stage": Stage.TRIAGE,
            "due_at": 0,
            "created_at": self.clock(),
        }
        db.execute(insert.on_conflict_do_nothing(index_elements=["key"]), row)


def _held(job: Job) -> sa.Update:
    return jobs.update().where(jobs.c.id == job.id, jobs.c.holder == job.holder)


def _cut_short(db: sa.Connection, *which: sa.ColumnElement[bool]) -> None:
    """Superseded jobs go straight on to cancel their check.

    One that is held waits for its worker to let go, or that worker might yet set the check in progress.
    """
    idle = (jobs.c.stage.in_((Stage.ANNOUNCE, Stage.SWEEP)), jobs.c.holder.is_(None))
    superseded = jobs.update().where(*which, *idle, jobs.c.superseded.is_not(None))
    db.execute(superseded.values(stage=Stage.PUBLISH, **_FRESH))


def _same_pull(job: Job) -> tuple[sa.ColumnElement[bool], ...]:
    return jobs.c.repository_id == job.event.repository.id, jobs.c.pull == job.pull


def _other_reviews(job: Job) -> tuple[sa.ColumnElement[bool], ...]:
    return *_same_pull(job), jobs.c.id != job.id, jobs.c.stage != Stage.TRIAGE, jobs.c.superseded.is_(None)
