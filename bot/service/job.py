"""A job: the work that one event causes for a pull request, group or branch. Field names are stored."""

import hashlib
from enum import StrEnum
from typing import Self

from pydantic import Field

from bot.github.events import Lane, PullEvent
from bot.github.posts import ReviewContext, ReviewResult
from bot.github.repository import Pull
from bot.model import Frozen, Report
from bot.policy.gpu import Pool


class WorkflowRequest(Frozen):
    """What to ask of a workflow. Fixed on acceptance, so a later config cannot change what was approved."""

    workflow: str
    # The branch that the workflow is read from.
    ref: str
    base: str
    config: str
    runs_on: tuple[str, ...]
    runner_group: str | None = None
    timeout: float
    runner_wait: float
    # Published together with the report.
    context: ReviewContext = ReviewContext()
    pool: Pool | None = None
    # The label, if that is what approved it.
    label: str | None = None


class DispatchedRun(Frozen):
    """The state of a workflow run, recorded just before its dispatch. Times are by the queue's clock."""

    sent_at: float
    # GitHub has answered the dispatch, so there is a run; and it has been read since.
    confirmed: bool = False
    seen: bool = False
    started_at: float | None = None
    cancelled_at: float | None = None
    ended: bool = False


class Stage(StrEnum):
    # Work that nobody waits for. It stays here until `backlog.py` releases it.
    BACKLOG = "backlog"
    TRIAGE = "triage"
    ANNOUNCE = "announce"
    SWEEP = "sweep"
    QUEUE = "queue"
    DISPATCH = "dispatch"
    FOLLOW = "follow"
    PUBLISH = "publish"
    RECALL = "recall"
    DONE = "done"


# Stored as the pull request number of a merge group. Groups are told apart by their heads.
MERGE_GROUP = 0
# Likewise for a scheduled sweep, and for listing the pull requests that were open at installation.
DEFAULT_BRANCH, OPEN_PULLS = -1, -2
# The stages of a review that has been accepted and has no result yet.
PENDING = (Stage.ANNOUNCE, Stage.SWEEP, Stage.QUEUE, Stage.DISPATCH, Stage.FOLLOW)
_PULL = "this pull request"


class RetryableError(Exception):
    """A stage failed, and another try may succeed. If none does, the message goes on the check."""


class ReviewPlan(Frozen):
    """What triage decided to review."""

    head: str
    base_branch: str
    # Why only the rules may read the code, as Markdown. None if it may run.
    withheld: str | None = None
    # If it is no pull request, what to fetch. For a merge group, also the commit that it was put on.
    ref: str | None = None
    base_commit: str | None = None
    # Whether the commit is known to come from people with write access.
    by_writers: bool = False
    # Why the config leaves it out, as Markdown.
    skipped: str | None = None

    def is_same_review_as(self, other: "ReviewPlan | None") -> bool:
        return self.model_copy(update={"by_writers": other.by_writers}) == other if other else False


class Job(Frozen):
    id: int
    # Unique, and the check run's external id.
    key: str
    pull: int
    head: str
    event: PullEvent
    stage: Stage = Stage.TRIAGE
    plan: ReviewPlan | None = None
    check_id: int | None = None
    outcome: ReviewResult | None = None
    # Why this review was cancelled or replaced, if it was.
    superseded: str | None = None
    holder: str | None = None
    # All tries at this stage, and those that failed for a reason other than GitHub being down.
    attempts: int = 0
    strikes: int = 0
    error: str | None = None
    created_at: float = 0
    # Only for a review that runs in GitHub Actions.
    request: WorkflowRequest | None = None
    dispatched: DispatchedRun | None = Field(default=None, validation_alias="flight")
    run_id: int | None = None
    # Only for a job in a GPU pool. The scheduler writes these.
    position: int | None = None
    slot: int | None = None

    @property
    def lane(self) -> Lane:
        return self.event.cause.lane

    @property
    def is_group(self) -> bool:
        return self.pull == MERGE_GROUP

    @property
    def is_scheduled(self) -> bool:
        return self.pull == DEFAULT_BRANCH

    @property
    def check_name(self) -> str:
        # A name of its own: a merge queue may have reviewed the same commit.
        return "ranksweep (scheduled)" if self.is_scheduled else self.lane.check_name

    @property
    def run_tag(self) -> str:
        """The id by which the job's workflow run is found. Of fixed length, so none contains another."""
        return hashlib.sha256(self.key.encode()).hexdigest()[:20]

    @property
    def is_pending(self) -> bool:
        return self.stage in PENDING

    @property
    def may_be_running(self) -> bool:
        return self.dispatched is not None and not self.dispatched.ended

    def at(self, stage: Stage, **changes: object) -> Self:
        return self.model_copy(update={"stage": stage, **changes})

    def to(self, stage: Stage, **changes: object) -> "Transition":
        """Moves on to a stage, with no effect on other jobs."""
        return Transition(job=self.at(stage, **changes))

    def done(self, supersede: str | None = None, revoke: str | None = None) -> "Transition":
        return Transition(job=self.at(Stage.DONE), supersede=supersede, revoke=revoke)

    def outdated_by(self, pull: Pull) -> str | None:
        if not pull.is_open:
            return "the pull request was closed"
        if pull.head != self.head:
            return "another commit was pushed"
        if self.plan and pull.base_branch != self.plan.base_branch:
            return "the base branch was changed"
        return None

    def withdrawn_by(self, pull: Pull) -> str | None:
        """Why the review must stop: it is outdated or, on GPUs, its approval was withdrawn."""
        if why := self.outdated_by(pull):
            return why
        if self.lane is Lane.GPU and pull.draft:
            return "the pull request is a draft"
        if self.request and self.request.label and not pull.has_label(self.request.label):
            return "the label was removed"
        return None

    def with_run_ended(self) -> Self:
        assert self.dispatched
        return self.at(self.stage, dispatched=self.dispatched.model_copy(update={"ended": True}))

    def result(self, report: Report, context: ReviewContext | None = None) -> "Transition":
        """Moves on to publishing this report. A review in GitHub Actions has its context in its request."""
        context = context or (self.request.context if self.request else ReviewContext())
        return self.to(Stage.PUBLISH, outcome=ReviewResult(**dict(context), report=report))

    def failure(self, why: str, context: ReviewContext | None = None) -> "Transition":
        return self.result(self.not_checked(why), context)

    def not_checked(self, why: str) -> Report:
        return could_not_check(why, self.head, "the default branch" if self.is_scheduled else _PULL)

    def published(self, **changes: object) -> Self:
        return self.at(Stage.RECALL if self.may_be_running else Stage.DONE, **changes)


class Transition(Frozen):
    """A stage's result: the job's new state and its effects on other jobs, saved in one transaction."""

    job: Job
    # If set, cancels the pull request's other CPU reviews, with this reason.
    supersede: str | None = None
    # If set, cancels its unfinished GPU job. A finished one stays valid for its commit.
    revoke: str | None = None
    follow_up: PullEvent | None = None
    command_events: tuple[PullEvent, ...] = ()
    # Events for other pull requests, by number.
    found_open: tuple[tuple[int, PullEvent], ...] = ()
    # Seconds until the job is due, unless it is nudged sooner.
    wait: float = 0


def could_not_check(why: str, head: str, what: str = _PULL) -> Report:
    return Report.could_not_check(what, why).model_copy(update={"head": head})
