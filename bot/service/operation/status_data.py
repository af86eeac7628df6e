"""Reads and shapes what the status page shows. All text in a report is untrusted."""

from dataclasses import dataclass

import sqlalchemy as sa

from bot.github.checks import CheckResult
from bot.github.events import NO_COMMIT, Lane, PullEvent
from bot.github.posts import ReviewResult, check_result
from bot.model import Frozen, Report, Status
from bot.render.markdown import shortened
from bot.render.words import printable
from bot.service.database import UNFINISHED, jobs
from bot.service.job import DEFAULT_BRANCH, MERGE_GROUP, OPEN_PULLS, Stage
from bot.service.operation.totals import CANCELLED, ending_of

MAX_QUEUED = 100
MAX_RECENT = 50
# A larger report is read only for its own page.
_LISTED_CHARS = 2**19
MAX_TESTS = 200
MAX_COLUMNS = 24
MAX_ITEMS = 50
_SUBJECTS = {MERGE_GROUP: " (merge queue)", DEFAULT_BRANCH: " (scheduled)", OPEN_PULLS: " (installation)"}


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
    check_id: int | None
    run_id: int | None
    has_outcome: bool
    # None also if it is too large for a list.
    outcome: ReviewResult | None = None

    @property
    def name(self) -> str:
        return self.event.repository.name + _SUBJECTS.get(self.pull, f"#{self.pull}")

    @property
    def commit(self) -> str:
        return "" if self.head == NO_COMMIT else self.head[:7]

    @property
    def path(self) -> str:
        """The path of its page on GitHub."""
        page = f"/pull/{self.pull}" if self.pull > 0 else f"/commit/{self.head}" * bool(self.commit)
        return self.event.repository.name + page

    @property
    def state(self) -> str:
        """What an unfinished job is doing."""
        if self.holder:
            return "working"
        if self.stage == Stage.QUEUE and self.position:
            return f"number {self.position} in its pool"
        return "in GitHub Actions" if self.stage == Stage.FOLLOW else "waiting"

    @property
    def ending(self) -> str:
        if self.has_outcome:
            return ending_of(self.outcome) if self.outcome else ""
        if self.is_cancelled:
            return CANCELLED
        return "no review" if self.stage == Stage.DONE else "not finished"

    @property
    def is_cancelled(self) -> bool:
        return bool(self.superseded and self.check_id)

    @property
    def title(self) -> str:
        if self.has_outcome:
            return check_result(self.outcome).title if self.outcome else "A large report"
        if self.is_cancelled:
            return f"Cancelled: {self.superseded}"
        if self.stage == Stage.DONE:
            return "This event needed no review of its own"
        return f"It is at the stage {self.stage}: {self.state}"

    def check(self, github_url: str) -> CheckResult:
        assert self.outcome
        run_url = f"{github_url}/{self.event.repository.name}/actions/runs/{self.run_id}"
        return check_result(self.outcome, run_url if self.run_id else None)


@dataclass(frozen=True)
class JobListing:
    queued: dict[Lane, list[JobRow]]
    recent: list[JobRow]


_REVIEWED = jobs.c.outcome.is_not(None)
_CANCELLED = ~UNFINISHED & jobs.c.superseded.is_not(None) & jobs.c.check_id.is_not(None)
_COLUMNS = sa.select(
    *(jobs.c[name] for name in JobRow.model_fields if name not in ("outcome", "has_outcome")),
    _REVIEWED.label("has_outcome"),
)


def overview_jobs(engine: sa.Engine) -> JobListing:
    queued = _COLUMNS.where(UNFINISHED, jobs.c.stage != Stage.BACKLOG).order_by(jobs.c.id).limit(MAX_QUEUED)
    # Not parsed in SQL: PostgreSQL refuses JSON operators on text with a NUL, which a test may print.
    small = sa.case((sa.func.length(sa.cast(jobs.c.outcome, sa.Text)) <= _LISTED_CHARS, jobs.c.outcome))
    recent = (
        _COLUMNS.add_columns(small.label("outcome")).where(_REVIEWED | _CANCELLED).order_by(jobs.c.id.desc())
    )
    with engine.connect() as db:
        return JobListing(
            {lane: _rows(db, queued.where(jobs.c.lane == lane)) for lane in Lane},
            _rows(db, recent.limit(MAX_RECENT)),
        )


def reviews_of_commit(engine: sa.Engine, job: int) -> list[JobRow]:
    """The job, and the other lane's newest review of the same commit. CPU comes first."""
    reviews = _COLUMNS.add_columns(jobs.c.outcome).order_by(jobs.c.id.desc()).limit(1)
    with engine.connect() as db:
        for entry in _rows(db, reviews.where(jobs.c.id == job)):
            same_pull = (jobs.c.repository_id == entry.event.repository.id, jobs.c.pull == entry.pull)
            other = reviews.where(_REVIEWED, *same_pull, jobs.c.head == entry.head, jobs.c.lane != entry.lane)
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
    return printable(shortened(text, max_length))


def age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
