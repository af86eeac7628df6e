"""What a workflow is asked to do, and how far its run has come."""

import hashlib
from enum import StrEnum
from typing import Self

from pydantic import Field

from bot.github.events import Cause, Lane, PullEvent
from bot.github.posts import ReviewContext, ReviewResult
from bot.github.repository import Pull
from bot.model import Frozen, Report
from bot.policy import Pool


class WorkflowRequest(Frozen):
    """Fixed when the job is accepted, so a later edit of the config does not change what was approved."""

    workflow: str
    # The branch that the workflow is read from.
    ref: str
    base: str
    config: str
    runs_on: tuple[str, ...]
    timeout: float
    runner_wait: float
    # What goes beside the report.
    context: ReviewContext = ReviewContext()
    pool: Pool | None = None
    # The label, if that is what approved it.
    label: str | None = None


class DispatchedRun(Frozen):
    """Exists from just before the dispatch is sent. Times are by the queue's clock."""

    sent_at: float
    started_at: float | None = None
    cancelled_at: float | None = None
    ended: bool = False


class Stage(StrEnum):
    TRIAGE = "triage"
    ANNOUNCE = "announce"
    SWEEP = "sweep"
    QUEUE = "queue"
    DISPATCH = "dispatch"
    FOLLOW = "follow"
    PUBLISH = "publish"
    RECALL = "recall"
    DONE = "done"


# In place of the number of a pull request. Merge groups are told apart by their heads.
MERGE_GROUP = 0
# A review that has been accepted and has no result yet.
PENDING = (Stage.ANNOUNCE, Stage.SWEEP, Stage.QUEUE, Stage.DISPATCH, Stage.FOLLOW)


class RetryableError(Exception):
    """A stage failed in a way that may pass. If it does not, the message goes on the check."""


class ReviewPlan(Frozen):
    """What triage decided to review."""

    head: str
    base_branch: str
    # Why only the rules may read the code, as Markdown. None if it may run.
    withheld: str | None = None
    # Only for a merge group: the ref to fetch in place of a pull request's, and the commit under it.
    ref: str | None = None
    base_commit: str | None = None
    # Whether the author and the pusher have write access, so that no approval was needed.
    by_writers: bool = False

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
    # Why this review no longer speaks for the pull request.
    superseded: str | None = None
    holder: str | None = None
    # At this stage: all tries, and those that failed although GitHub's API was up.
    attempts: int = 0
    strikes: int = 0
    error: str | None = None
    created_at: float = 0
    # Only for a review that runs in GitHub Actions.
    request: WorkflowRequest | None = None
    dispatched: DispatchedRun | None = Field(default=None, validation_alias="flight")
    run_id: int | None = None
    # Only for one in a pool, and written by the scheduler.
    position: int | None = None
    slot: int | None = None

    @property
    def lane(self) -> Lane:
        return self.event.cause.lane

    @property
    def is_group(self) -> bool:
        return self.pull == MERGE_GROUP

    @property
    def run_tag(self) -> str:
        """What the workflow run's title holds. None is a part of another."""
        return hashlib.sha256(self.key.encode()).hexdigest()[:20]

    @property
    def is_pending(self) -> bool:
        return self.stage in PENDING

    @property
    def may_be_running(self) -> bool:
        return self.dispatched is not None and not self.dispatched.ended

    def at(self, stage: Stage, **changes: object) -> Self:
        return self.model_copy(update={"stage": stage, **changes})

    def outdated_by(self, pull: Pull) -> str | None:
        if not pull.is_open:
            return "the pull request was closed"
        if pull.head != self.head:
            return "another commit was pushed"
        if self.plan and pull.base_branch != self.plan.base_branch:
            return "the base branch was changed"
        return None

    def withdrawn_by(self, pull: Pull) -> str | None:
        """Why the review must not go on. One on GPUs also needs its approval to stand."""
        if why := self.outdated_by(pull):
            return why
        if self.lane is Lane.GPU and pull.draft:
            return "the pull request is a draft"
        if self.request and self.request.label and not pull.has_label(self.request.label):
            return "the label was removed"
        return None

    def withdrawal(self, pull: Pull) -> "Transition | None":
        """Ends the review if a delivery that is late, or lost, would have."""
        why = self.withdrawn_by(pull)
        again = PullEvent(cause=Cause.CHANGED, repository=self.event.repository, head=pull.head)
        return Transition(job=self.at(Stage.PUBLISH, superseded=why), follow_up=again) if why else None

    def with_run_ended(self) -> Self:
        """The same job, with no workflow run left to stop."""
        assert self.dispatched
        return self.at(self.stage, dispatched=self.dispatched.model_copy(update={"ended": True}))

    def result(self, report: Report) -> "Transition":
        assert self.request
        return Transition(job=self.at(Stage.PUBLISH, outcome=self.request.context.with_report(report)))

    def failure(self, why: str) -> "Transition":
        return self.result(could_not_check(why, self.head))

    def published(self, **changes: object) -> Self:
        return self.at(Stage.RECALL if self.may_be_running else Stage.DONE, **changes)


class Transition(Frozen):
    """What a stage asks of the queue, all in one transaction."""

    job: Job
    # Why the pull request's other reviews on CPU no longer count.
    supersede: str | None = None
    # Why its other job on GPUs must stop. A finished one still speaks for its commit.
    revoke: str | None = None
    follow_up: PullEvent | None = None
    # What a comment asked for.
    command_events: tuple[PullEvent, ...] = ()
    # Seconds until the job is due, unless news comes sooner.
    wait: float = 0


def could_not_check(why: str, head: str) -> Report:
    return Report.could_not_check("this pull request", why).model_copy(update={"head": head})
