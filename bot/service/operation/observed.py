"""A worker that names its job in the log, and tallies what it finishes."""

import asyncio
import logging
import time
from contextlib import suppress

import sqlalchemy as sa

from bot.service.database import jobs
from bot.service.job import Job, Stage
from bot.service.operation import tallies
from bot.service.operation.logs import about
from bot.service.operation.tallies import CANCELLED, Span, ending_of
from bot.service.worker import Worker

log = logging.getLogger(__name__)


class ObservedWorker(Worker):
    async def _attend(self, job: Job) -> None:
        with about(repository=job.event.repository.name, pull=job.pull, job=job.id, stage=job.stage.value):
            start = time.monotonic()
            await super()._attend(job)
            if job.stage in (Stage.SWEEP, Stage.PUBLISH):
                await asyncio.to_thread(self._tally, job, time.monotonic() - start)

    def _tally(self, job: Job, took: float) -> None:
        """By what the stage left in the database, so a try that failed does not count."""
        reviewed = jobs.c.outcome.is_not(None).label("reviewed")
        row = sa.select(jobs.c.stage, jobs.c.superseded, jobs.c.check_id, reviewed)
        # The worker's own loops report a database that is down.
        with suppress(sa.exc.SQLAlchemyError), self.queue.writing() as db:
            after = db.execute(row.where(jobs.c.id == job.id)).one()
            if after.stage == job.stage or not after.check_id:
                return
            if job.stage is Stage.PUBLISH:
                ending = ending_of(job.outcome) if job.outcome and not after.superseded else CANCELLED
                seconds = self.queue.clock() - job.created_at
                with about(lane=job.lane.value, verdict=str(ending), seconds=round(seconds, 2)):
                    log.info("review ended")
                tallies.add(db, Span.REVIEW, job.lane, ending, seconds)
            elif after.reviewed:
                tallies.add(db, Span.SWEEP, job.lane, "", took)
