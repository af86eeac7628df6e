"""One delivery's journey, for one pull request."""

from enum import StrEnum
from typing import Self

from bot.github.events import Event
from bot.github.posts import Outcome
from bot.github.pulls import Pull
from bot.model import Frozen


class Stage(StrEnum):
    TRIAGE = "triage"
    ANNOUNCE = "announce"
    SWEEP = "sweep"
    PUBLISH = "publish"
    DONE = "done"


class Setback(Exception):
    """A stage failed in a way that may pass. If it does not, the message goes on the check."""


class Plan(Frozen):
    """What triage decided to review."""

    head: str
    base_branch: str
    # Why only the rules may read the code, as Markdown. None if it may run.
    withheld: str | None = None


class Job(Frozen):
    id: int
    # Unique, and the check run's external id.
    key: str
    pull: int
    head: str
    event: Event
    stage: Stage = Stage.TRIAGE
    plan: Plan | None = None
    check_id: int | None = None
    outcome: Outcome | None = None
    # Why this review no longer speaks for the pull request.
    superseded: str | None = None
    holder: str | None = None
    # At this stage: all tries, and those that failed although GitHub's API was up.
    attempts: int = 0
    strikes: int = 0
    error: str | None = None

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


class Move(Frozen):
    """What a stage asks of the queue, all in one transaction."""

    job: Job
    # Why the pull request's other reviews must stop.
    supersede: str | None = None
    follow_up: Event | None = None
