"""Counts and durations of reviews. They are kept in the database, to outlast workers and old jobs."""

import logging
from contextlib import suppress
from enum import StrEnum

import sqlalchemy as sa

from bot.github.events import Lane
from bot.github.posts import ReviewResult
from bot.model import Frozen, Verdict
from bot.service.database import insert, jobs, totals
from bot.service.job import Job, Stage
from bot.service.operation.logs import log_fields
from bot.service.queue import Queue

# Histogram buckets, in seconds. A row counts the durations between the bound before and its own.
BOUNDS = (5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400)
CANCELLED, REFUSED, SKIPPED, WITHHELD = "cancelled", "refused", "skipped", "withheld"
ENDINGS = (*map(str, Verdict), WITHHELD, REFUSED, SKIPPED, CANCELLED)
_BEYOND = 2**31 - 1

log = logging.getLogger(__name__)


class Interval(StrEnum):
    # From the delivery to the finished check.
    REVIEW = "review"
    # The fetch, the build and the tests on a worker.
    SWEEP = "sweep"


class ReviewTotal(Frozen):
    span: Interval
    lane: Lane
    ending: str
    bound: int
    number: int
    seconds: float


def ending_of(outcome: ReviewResult) -> str:
    """The report's verdict, unless the check's conclusion was decided by something else."""
    if outcome.skipped:
        return SKIPPED
    if outcome.refusal:
        return REFUSED
    if outcome.withheld:
        return WITHHELD
    return Verdict.FAILED if outcome.head_config_error else outcome.report.verdict


def add_to_totals(db: sa.Connection, span: Interval, lane: Lane, ending: str, seconds: float) -> None:
    seconds = max(seconds, 0)
    bound = next((bound for bound in BOUNDS if seconds <= bound), _BEYOND)
    row = {"span": span, "lane": lane, "ending": ending, "bound": bound, "number": 1, "seconds": seconds}
    more = {"number": totals.c.number + 1, "seconds": totals.c.seconds + seconds}
    first = insert(db.engine, totals).values(row)
    db.execute(first.on_conflict_do_update(index_elements=list(totals.primary_key), set_=more))


def read_totals(db: sa.Connection) -> list[ReviewTotal]:
    return [ReviewTotal.model_validate(row._asdict()) for row in db.execute(sa.select(totals))]


def record_stage(queue: Queue, job: Job, took: float) -> None:
    """Counts a sweep or a publish stage. It reads the job back, so that a try that failed does not count."""
    reviewed = jobs.c.outcome.is_not(None).label("reviewed")
    row = sa.select(jobs.c.stage, jobs.c.superseded, jobs.c.check_id, reviewed)
    # The worker's own loops report a database that is down.
    with suppress(sa.exc.SQLAlchemyError), queue.writing() as db:
        after = db.execute(row.where(jobs.c.id == job.id)).one()
        if after.stage == job.stage or not after.check_id:
            return
        if job.stage is Stage.PUBLISH:
            ending = ending_of(job.outcome) if job.outcome and not after.superseded else CANCELLED
            seconds = queue.clock() - job.created_at
            with log_fields(lane=job.lane.value, verdict=str(ending), seconds=round(seconds, 2)):
                log.info("review ended")
            add_to_totals(db, Interval.REVIEW, job.lane, ending, seconds)
        elif after.reviewed:
            add_to_totals(db, Interval.SWEEP, job.lane, "", took)
