"""What the service keeps of a webhook: why it looks at a pull request, and at which commit."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasPath, ConfigDict, Field

from bot.github.slash_commands import SlashCommand
from bot.model import Frozen

Sha = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Id = Annotated[int, Field(ge=1, lt=2**63)]
PullNumber = Annotated[int, Field(ge=1, lt=2**31)]

# The head of a comment's event, as a comment names no commit.
NO_COMMIT = "0" * 40


def nested(key: str, *path: str | int, default: object = ...) -> Any:
    """A model's field that is read from under these keys of GitHub's JSON."""
    return Field(default, validation_alias=AliasPath(key, *path))


class Stored(Frozen):
    """A model that is kept in the database, where an alias preserves a field's released name."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Lane(StrEnum):
    """Which of a commit's two checks a review belongs to."""

    CPU = "cpu"
    GPU = "gpu"

    @property
    def check_name(self) -> str:
        return "ranksweep" if self is Lane.CPU else "ranksweep (GPU)"


class Cause(StrEnum):
    # The sender opened the pull request with this commit, or pushed it.
    PUSHED = "pushed"
    CHANGED = "changed"
    RERUN = "rerun"
    LABELED = "labeled"
    UNLABELED = "unlabeled"
    # The sender approves the event's head for the GPUs.
    GPU = "gpu"
    # Re-run on the GPU check. It repeats an approved job, and approves nothing itself.
    GPU_RERUN = "gpu-rerun"
    # A commit is being reviewed, and the config may want it run on the GPUs too.
    GPU_AUTO = "gpu-auto"
    # The sender wants whatever waits or runs for the pull request to stop.
    CANCEL = "cancel"
    # The sender lets the tests of the event's head run on CPU, whoever wrote it.
    APPROVE = "approve"
    COMMENTED = "commented"
    # A merge group wants its checks, or has left the queue.
    GROUPED = "grouped"
    UNGROUPED = "ungrouped"
    # The App was installed on the repository, and the pull request was open at that time.
    INSTALLED = "installed"
    FOUND_OPEN = "found-open"
    # It is time to see whether the default branch is due for a sweep.
    SCHEDULED = "scheduled"

    @property
    def lane(self) -> Lane:
        for_gpus = (Cause.LABELED, Cause.UNLABELED, Cause.GPU, Cause.GPU_RERUN, Cause.GPU_AUTO, Cause.CANCEL)
        return Lane.GPU if self in for_gpus else Lane.CPU


class Repository(Frozen):
    id: Id
    name: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]
    installation: Id


class CommandComment(Stored):
    id: Id
    # Seconds since the epoch, by GitHub's clock.
    written_at: float
    commands: tuple[SlashCommand, ...] = Field(validation_alias="orders", serialization_alias="orders")


class MergeGroup(Frozen):
    ref: Annotated[str, Field(pattern=r"^refs/heads/[^\x00-\x20:*]+$")]
    base_branch: str
    base_commit: Sha


class PullEvent(Stored):
    """Something that happened to a pull request. It may be minutes old, so it holds no current state."""

    cause: Cause
    repository: Repository
    head: Sha
    sender: str | None = None
    # The label that was added or removed.
    label: str | None = None
    comment: CommandComment | None = Field(
        default=None, validation_alias="remark", serialization_alias="remark"
    )
    group: MergeGroup | None = None


class Delivery(Frozen):
    event: PullEvent
    # GitHub leaves out the pull requests from forks when it reports a re-run.
    pulls: frozenset[PullNumber]


class RepositoryEvents(Frozen):
    """The same thing has happened to each of these repositories as a whole."""

    cause: Literal[Cause.INSTALLED, Cause.SCHEDULED]
    repositories: tuple[Repository, ...]


class RunUpdate(Frozen):
    """Something has happened to a workflow run, which may be one of ours."""

    repository_id: Id = nested("repository", "id")
    run_id: Id = Field(
        validation_alias=AliasChoices(AliasPath("workflow_run", "id"), AliasPath("workflow_job", "run_id"))
    )
    # Only a `workflow_run` webhook says what started the run.
    trigger: str | None = nested("workflow_run", "event", default=None)

    @property
    def was_dispatched(self) -> bool:
        return self.trigger == "workflow_dispatch"


AnyDelivery = Delivery | RepositoryEvents | RunUpdate
