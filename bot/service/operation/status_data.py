"""Reads and shapes what the status page shows. All text in a report is untrusted."""

from dataclasses import dataclass

import sqlalchemy as sa

from bot.github.events import Lane, PullEvent
from bot.github.posts import ReviewResult
from bot.model import Frozen, Report, Status
from bot.render.words import printable
from bot.service.database import UNFINISHED, jobs
from bot.service.job import MERGE_GROUP

MAX_QUEUED = 100
MAX_RECENT = 50
# A larger report is read only for its own page.
_LISTED_CHARS = 2**19
MAX_TESTS = 200
MAX_COLUMNS = 24
MAX_ITEMS = 50


class JobRow(Frozen):
    id: int
    pull: int
    head: str
    event: PullEvent
    lane: Lane
    stage: str
    created_at: float
    superseded: str | None
    holder: str | None
    attempts: int
    error: str | None
    position: int | None
    outcome: ReviewResult | None = None

    @property
    def name(self) -> str:
        which = " (merge queue)" if self.pull == MERGE_GROUP else f"#{self.pull}"
        return self.event.repository.name + which

    @property
    def path(self) -> str:
        """The path of its page on GitHub."""
        page = f"commit/{self.head}" if self.pull == MERGE_GROUP else f"pull/{self.pull}"
        return f"{self.event.repository.name}/{page}"


@dataclass(frozen=True)
class JobListing:
    queued: dict[Lane, list[JobRow]]
    recent: list[JobRow]


_COLUMNS = sa.select(*(jobs.c[name] for name in JobRow.model_fields if name != "outcome"))
_REVIEWED = jobs.c.outcome.is_not(None)


def overview_jobs(engine: sa.Engine) -> JobListing:
    queued = _COLUMNS.where(UNFINISHED).order_by(jobs.c.id).limit(MAX_QUEUED)
    # Not parsed in SQL: PostgreSQL refuses JSON operators on text with a NUL, which a test may print.
    small = sa.case((sa.func.length(sa.cast(jobs.c.outcome, sa.Text)) <= _LISTED_CHARS, jobs.c.outcome))
    recent = _COLUMNS.add_columns(small.label("outcome")).where(_REVIEWED).order_by(jobs.c.id.desc())
    with engine.connect() as db:
        return JobListing(
            {lane: _rows(db, queued.where(jobs.c.lane == lane)) for lane in Lane},
            _rows(db, recent.limit(MAX_RECENT)),
        )


def reviews_of_commit(engine: sa.Engine, job: int) -> list[JobRow]:
    """The job, and the other lane's newest review of the same commit. CPU comes first."""
    reviews = _COLUMNS.add_columns(jobs.c.outcome).where(_REVIEWED).order_by(jobs.c.id.desc()).limit(1)
    with engine.connect() as db:
        for entry in _rows(db, reviews.where(jobs.c.id == job)):
            same_pull = (jobs.c.repository_id == entry.event.repository.id, jobs.c.pull == entry.pull)
            other = reviews.where(*same_pull, jobs.c.head == entry.head, jobs.c.lane != entry.lane)
            return sorted([entry, *_rows(db, other)], key=lambda each: each.lane)
    return []


def _rows(db: sa.Connection, query: sa.Executable) -> list[JobRow]:
    return [JobRow.model_validate(row._asdict()) for row in db.execute(query)]


@dataclass(frozen=True)
class ResultTable:
    # The counts, then the names of other topologies.
    counts: list[int | str]
    rows: list[tuple[str, list[Status | None]]]
    # Tests that did not fit.
    left_out: int


def result_table(report: Report) -> ResultTable:
    """Tests by device counts. Tests that are named in a finding, or that failed, come first."""
    # Add the counts of downstream suites. Leave out probe counts, at which a correct test may fail.
    seen = {count for test in report.tests for count in test.outcomes}
    counts = sorted({*report.counts, *(seen - set(report.probe_counts))})[:MAX_COLUMNS]
    named = {test for finding in report.findings for test in finding.tests}
    tests = sorted(
        report.tests,
        key=lambda test: (test.id not in named, not any(s.is_failure for s in test.outcomes.values())),
    )
    shown = tests[:MAX_TESTS]
    others = [*{name: None for test in shown for name in test.topologies}][:MAX_COLUMNS]
    rows = [(test.id, [*map(test.outcomes.get, counts), *map(test.topologies.get, others)]) for test in shown]
    return ResultTable([*counts, *others], rows, len(tests) - len(rows))


def clip(text: str, max_length: int = 300) -> str:
    return printable(
        text if len(text) <= max_length else f"{text[: max_length // 2]} … {text[-max_length // 2 :]}"
    )


def age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
