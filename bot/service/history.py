"""What the table of jobs remembers about a pull request."""

from dataclasses import dataclass

import sqlalchemy as sa

from bot.github.events import Cause, Lane, PullEvent
from bot.service.database import jobs
from bot.service.job import Job, ReviewPlan, Stage

CAUSE = jobs.c.event["cause"].as_string()


@dataclass(frozen=True)
class StoredEvent:
    """A delivery, and when it was stored."""

    event: PullEvent
    at: float


@dataclass(frozen=True)
class History:
    engine: sa.Engine

    def current_plan(self, job: Job) -> ReviewPlan | None:
        """The review on CPU, finished or not, that speaks for this job's pull request."""
        current = self.latest(job, Lane.CPU)
        return current.plan if current else None

    def latest(self, job: Job, lane: Lane) -> Job | None:
        """The newest other review of this job's pull request that was accepted and not cancelled."""
        accepted = jobs.c.request if lane is Lane.GPU else jobs.c.plan
        return self._newest(*other_reviews(job, lane), accepted.is_not(None))

    def latest_result(self, job: Job, lane: Lane) -> Job | None:
        """The newest other review of this job's pull request that has an outcome. A refusal is none."""
        return self._newest(*other_reviews(job, lane), has_result(lane))

    def pushers(self, job: Job, head: str) -> frozenset[str]:
        """Who has put this commit forward in this job's pull request."""
        return self._senders(job, head, Cause.PUSHED)

    def approvers(self, job: Job, head: str) -> frozenset[str]:
        """Who has asked for this commit's tests to run, with write access or without."""
        return self._senders(job, head, Cause.APPROVE)

    def events(self, job: Job, *causes: Cause, head: str | None = None) -> list[StoredEvent]:
        """Of this job's pull request, in the order of their arrival."""
        which = (*same_pull(job), jobs.c.head == head if head else sa.true(), CAUSE.in_(causes))
        with self.engine.connect() as db:
            rows = db.execute(sa.select(jobs.c.event, jobs.c.created_at).where(*which).order_by(jobs.c.id))
            return [StoredEvent(PullEvent.model_validate(event), at) for event, at in rows]

    def _senders(self, job: Job, head: str, cause: Cause) -> frozenset[str]:
        # Triage moves a late delivery's job to the newest commit, but not its event.
        events = (record.event for record in self.events(job, cause, head=head))
        return frozenset(event.sender for event in events if event.head == head and event.sender)

    def _newest(self, *which: sa.ColumnElement[bool]) -> Job | None:
        with self.engine.connect() as db:
            row = db.execute(sa.select(jobs).where(*which).order_by(jobs.c.id.desc()).limit(1)).first()
        return Job.model_validate(row._asdict()) if row else None


def same_pull(job: Job) -> tuple[sa.ColumnElement[bool], ...]:
    same = (jobs.c.repository_id == job.event.repository.id, jobs.c.pull == job.pull)
    return (*same, jobs.c.head == job.head) if job.is_group else same


def other_reviews(job: Job, lane: Lane) -> tuple[sa.ColumnElement[bool], ...]:
    current = (jobs.c.stage != Stage.TRIAGE, jobs.c.superseded.is_(None))
    return *same_pull(job), jobs.c.id != job.id, jobs.c.lane == lane, *current


def has_result(lane: Lane) -> sa.ColumnElement[bool]:
    accepted = jobs.c.request.is_not(None) if lane is Lane.GPU else sa.true()
    return accepted & jobs.c.outcome.is_not(None)
