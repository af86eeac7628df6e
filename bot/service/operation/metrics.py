"""Reads the figures for /healthz and /metrics. No label names a repository, as anyone may read them."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import sqlalchemy as sa
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from bot.github.events import Lane
from bot.model import Frozen
from bot.service.database import UNFINISHED, jobs, log_failure
from bot.service.job import Stage
from bot.service.operation.heartbeat import SandboxState, WorkerState, living_workers
from bot.service.operation.totals import BOUNDS, ENDINGS, Interval, ReviewTotal, read_totals
from bot.service.queue import Queue

_FRESH_SECONDS = 1
_PATIENCE_SECONDS = 5
_SPANS = {
    Interval.REVIEW: "From a delivery to its finished check",
    Interval.SWEEP: "The fetch, the build and the tests of a review on a worker",
}


class QueueDepth(Frozen):
    lane: str
    stage: str
    number: int
    oldest_age: float


@dataclass(frozen=True)
class ServiceStats:
    backlog: list[QueueDepth]
    workers: list[WorkerState]
    totals: list[ReviewTotal]
    is_writable: bool

    @property
    def sandbox(self) -> SandboxState | None:
        """The worst state among the workers."""
        return min((worker.sandbox for worker in self.workers), key=list(SandboxState).index, default=None)


class StatsReader:
    """Shares one database query among all callers, so that a flood of requests cannot use up the threads."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._reading: asyncio.Task[ServiceStats | None] | None = None
        self._begun = 0.0

    async def stats(self) -> ServiceStats | None:
        """None if the database does not answer."""
        if self._reading is None or (
            self._reading.done() and time.monotonic() > self._begun + _FRESH_SECONDS
        ):
            self._reading, self._begun = asyncio.create_task(asyncio.to_thread(self._read)), time.monotonic()
        done, _ = await asyncio.wait([self._reading], timeout=_PATIENCE_SECONDS)
        return done.pop().result() if done else None

    def _read(self) -> ServiceStats | None:
        now = self._queue.clock()
        age = (now - sa.func.min(jobs.c.created_at)).label("oldest_age")
        groups = (jobs.c.lane, jobs.c.stage)
        backlog = sa.select(*groups, sa.func.count().label("number"), age).where(UNFINISHED).group_by(*groups)
        try:
            with self._queue.engine.connect() as db:
                waiting = [QueueDepth.model_validate(row._asdict()) for row in db.execute(backlog)]
                workers, totals = living_workers(db, now), read_totals(db)
        except sa.exc.SQLAlchemyError as error:
            log_failure(error)
            return None
        return ServiceStats(waiting, workers, totals, self._is_writable())

    def _is_writable(self) -> bool:
        try:
            self._queue.try_writing()
        except sa.exc.SQLAlchemyError as error:
            log_failure(error)
            return False
        return True


@dataclass(frozen=True)
class StatsCollector(Collector):
    """Gives the figures to Prometheus. Every series exists from the start, so alerts need no special case."""

    stats: ServiceStats | None

    def collect(self) -> Iterator[Metric]:
        is_up = bool(self.stats and self.stats.is_writable)
        yield GaugeMetricFamily("ranksweep_database_up", "Whether the database takes writes", is_up)
        if self.stats is None:
            return
        workers = GaugeMetricFamily("ranksweep_workers", "Living worker processes", labels=["sandbox"])
        for state in SandboxState:
            workers.add_metric([state], sum(worker.sandbox is state for worker in self.stats.workers))
        yield workers
        yield from _queue(self.stats.backlog)
        yield _reviews([total for total in self.stats.totals if total.span is Interval.REVIEW])
        for span in Interval:
            yield _durations(span, [total for total in self.stats.totals if total.span is span])


def _queue(backlog: list[QueueDepth]) -> Iterator[Metric]:
    labels = ["lane", "stage"]
    depth = GaugeMetricFamily("ranksweep_queue_jobs", "Unfinished jobs", labels=labels)
    age = GaugeMetricFamily("ranksweep_queue_oldest_seconds", "Since the oldest's delivery", labels=labels)
    groups = {(group.lane, group.stage): group for group in backlog}
    for place in product(Lane, (stage for stage in Stage if stage is not Stage.DONE)):
        group = groups.get(place)
        depth.add_metric(place, group.number if group else 0)
        age.add_metric(place, group.oldest_age if group else 0)
    yield from (depth, age)


def _reviews(totals: list[ReviewTotal]) -> Metric:
    reviews = CounterMetricFamily("ranksweep_reviews", "Finished checks", labels=["lane", "verdict"])
    for kind in product(Lane, ENDINGS):
        reviews.add_metric(kind, sum(total.number for total in totals if (total.lane, total.ending) == kind))
    return reviews


def _durations(span: Interval, totals: list[ReviewTotal]) -> Metric:
    durations = HistogramMetricFamily(f"ranksweep_{span}_seconds", _SPANS[span], labels=["lane"])
    for lane in [Lane.CPU] if span is Interval.SWEEP else Lane:
        own = [total for total in totals if total.lane is lane]
        limits = {str(float(bound)): bound for bound in BOUNDS} | {"+Inf": float("inf")}
        buckets = [(name, sum(t.number for t in own if t.bound <= most)) for name, most in limits.items()]
        durations.add_metric([lane], buckets, sum(total.seconds for total in own))
    return durations
