"""Verifies webhooks, and parses their payloads into events."""

import hmac
from collections.abc import Iterable
from datetime import datetime

from bot.github.checks import APPROVE_BUTTON, GPU_BUTTON
from bot.github.events import (
    NO_COMMIT,
    AnyDelivery,
    Cause,
    CommandComment,
    Delivery,
    Id,
    Lane,
    MergeGroup,
    PullEvent,
    Repository,
    RepositoryEvents,
    RunUpdate,
    nested,
)
from bot.github.slash_commands import find_commands
from bot.model import Frozen

_PULL_ACTIONS = {
    "opened": Cause.PUSHED,
    "synchronize": Cause.PUSHED,
    "reopened": Cause.CHANGED,
    "ready_for_review": Cause.CHANGED,
    "converted_to_draft": Cause.CHANGED,
    "closed": Cause.CHANGED,
    "edited": Cause.CHANGED,
    "labeled": Cause.LABELED,
    "unlabeled": Cause.UNLABELED,
}
_GROUP_ACTIONS = {"checks_requested": Cause.GROUPED, "destroyed": Cause.UNGROUPED}
_BUTTONS = {GPU_BUTTON["identifier"]: Cause.GPU, APPROVE_BUTTON["identifier"]: Cause.APPROVE}
_ACTIONS = {
    "pull_request": set(_PULL_ACTIONS),
    "check_run": {"requested_action", "rerequested"},
    "check_suite": {"rerequested"},
    # Edits do not count: anyone with write access can edit anyone's comment, long after.
    "issue_comment": {"created"},
    "merge_group": set(_GROUP_ACTIONS),
    "installation": {"created"},
    "installation_repositories": {"added"},
}


class _Payload(Frozen):
    repository_id: Id = nested("repository", "id")
    name: str = nested("repository", "full_name")
    installation: Id = nested("installation", "id")
    sender: str | None = nested("sender", "login", default=None)

    def delivery(self, cause: Cause, head: str, pulls: set[int], **details: object) -> Delivery:
        repository = Repository(id=self.repository_id, name=self.name, installation=self.installation)
        event = PullEvent.model_validate(
            dict(details, cause=cause, repository=repository, head=head, sender=self.sender)
        )
        return Delivery(event=event, pulls=frozenset(pulls))


class _PullPayload(_Payload):
    number: int
    head: str = nested("pull_request", "head", "sha")
    old_base: object = nested("changes", "base", default=None)
    label: str | None = nested("label", "name", default=None)


class _CheckRunPayload(_Payload):
    head: str = nested("check_run", "head_sha")
    key: str | None = nested("check_run", "external_id", default=None)
    button: str | None = nested("requested_action", "identifier", default=None)

    def for_its_pull(self, cause: Cause) -> Delivery | None:
        """Takes the pull request's number from the end of the job's key, as GitHub omits it for a fork."""
        # A merge group's number is 0, and gives no delivery.
        number = (self.key or "").rpartition("/")[2].lstrip("0")
        return self.delivery(cause, self.head, {int(number)}) if number.isdecimal() else None


class _LinkedPull(Frozen):
    number: int
    repository_id: int = nested("base", "repo", "id")


class _CheckPayload(Frozen):
    # A check suite has no name.
    name: str | None = None
    head_sha: str
    pull_requests: tuple[_LinkedPull, ...] = ()


class _CommentPayload(_Payload):
    number: int = nested("issue", "number")
    # None for an issue that is not a pull request.
    pull: object = nested("issue", "pull_request", default=None)
    kind: str = nested("sender", "type")
    id: int = nested("comment", "id")
    body: str = nested("comment", "body")
    created_at: datetime = nested("comment", "created_at")

    def for_its_commands(self) -> Delivery | None:
        if self.pull is None or self.kind == "Bot" or not (commands := find_commands(self.body)):
            return None
        comment = CommandComment(id=self.id, written_at=self.created_at.timestamp(), commands=commands)
        return self.delivery(Cause.COMMENTED, NO_COMMIT, {self.number}, comment=comment)


class _GroupPayload(_Payload):
    head: str = nested("merge_group", "head_sha")
    head_ref: str = nested("merge_group", "head_ref")
    base: str = nested("merge_group", "base_sha")
    base_ref: str = nested("merge_group", "base_ref")

    def for_its_group(self, cause: Cause) -> Delivery:
        branch = self.base_ref.removeprefix("refs/heads/")
        group = MergeGroup(ref=self.head_ref, base_branch=branch, base_commit=self.base)
        return self.delivery(cause, self.head, set(), group=group)


class _ListedRepository(Frozen):
    id: Id
    full_name: str


class _InstallationPayload(Frozen):
    installation: Id = nested("installation", "id")
    repositories: tuple[_ListedRepository, ...] = ()
    repositories_added: tuple[_ListedRepository, ...] = ()

    def for_its_repositories(self) -> RepositoryEvents:
        listed = (*self.repositories, *self.repositories_added)
        added = (Repository(id=r.id, name=r.full_name, installation=self.installation) for r in listed)
        return RepositoryEvents(cause=Cause.INSTALLED, repositories=tuple(added))


def sign(chunks: Iterable[bytes], secret: str) -> str:
    digest = hmac.new(secret.encode(), digestmod="sha256")
    for chunk in chunks:
        digest.update(chunk)
    return f"sha256={digest.hexdigest()}"


def is_signed(chunks: Iterable[bytes], signature: str, secret: str) -> bool:
    """Verifies a body's signature. gidgethub's own check would accept SHA-1 and an empty secret."""
    return bool(secret) and signature.isascii() and hmac.compare_digest(signature, sign(chunks, secret))


def can_start_job(name: str, action: str | None) -> bool:
    """Whether this kind of webhook can create a job."""
    return action in _ACTIONS.get(name, ())


def parse_delivery(name: str, payload: object) -> AnyDelivery | None:
    """Parses a payload. None if the service ignores it; raises ValueError if it is malformed."""
    if not isinstance(payload, dict):
        raise ValueError("the payload is not a JSON object")
    action = str(payload.get("action"))
    if name in ("workflow_run", "workflow_job"):
        news = RunUpdate.model_validate(payload)
        return news if news.was_dispatched or name == "workflow_job" else None
    if not can_start_job(name, action):
        return None
    match name, action:
        case "pull_request", _:
            return _from_pull(action, _PullPayload.model_validate(payload))
        case "issue_comment", _:
            return _CommentPayload.model_validate(payload).for_its_commands()
        case "merge_group", _:
            return _GroupPayload.model_validate(payload).for_its_group(_GROUP_ACTIONS[action])
        case "installation" | "installation_repositories", _:
            return _InstallationPayload.model_validate(payload).for_its_repositories()
        case _, "requested_action":
            pressed = _CheckRunPayload.model_validate(payload)
            return pressed.for_its_pull(_BUTTONS[pressed.button]) if pressed.button in _BUTTONS else None
    return _from_rerun(name, payload)


def _from_pull(action: str, pull: _PullPayload) -> Delivery | None:
    cause = _PULL_ACTIONS[action]
    if (action == "edited" and pull.old_base is None) or (cause.lane is Lane.GPU and pull.label is None):
        return None
    return pull.delivery(cause, pull.head, {pull.number}, label=pull.label)


def _from_rerun(name: str, payload: dict[str, object]) -> Delivery | None:
    rerun, check = _Payload.model_validate(payload), _CheckPayload.model_validate(payload.get(name))
    if check.name == Lane.GPU.check_name:
        return _CheckRunPayload.model_validate(payload).for_its_pull(Cause.GPU_RERUN)
    # The list also holds pull requests that other repositories have from this branch.
    ours = {pull.number for pull in check.pull_requests if pull.repository_id == rerun.repository_id}
    return rerun.delivery(Cause.RERUN, check.head_sha, ours)
