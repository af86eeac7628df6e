"""Webhook deliveries: whether one is GitHub's, and what it says about which pull requests."""

import hmac
from enum import StrEnum
from typing import Annotated

from pydantic import AliasPath, Field

from bot.model import Frozen

Sha = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Id = Annotated[int, Field(ge=1, lt=2**63)]
PullNumber = Annotated[int, Field(ge=1, lt=2**31)]


class Cause(StrEnum):
    # The sender put this commit forward, by opening the pull request or pushing to it.
    PUSHED = "pushed"
    CHANGED = "changed"
    RERUN = "rerun"


_PULL_ACTIONS = {
    "opened": Cause.PUSHED,
    "synchronize": Cause.PUSHED,
    "reopened": Cause.CHANGED,
    "ready_for_review": Cause.CHANGED,
    "converted_to_draft": Cause.CHANGED,
    "closed": Cause.CHANGED,
    "edited": Cause.CHANGED,
}


class Repository(Frozen):
    id: Id
    name: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]
    installation: Id


class Event(Frozen):
    """A reason to look at a pull request. It may be minutes old, so it does not say what state that is in."""

    cause: Cause
    repository: Repository
    head: Sha
    sender: str | None = None


class Delivery(Frozen):
    event: Event
    # GitHub leaves out the pull requests from forks when it reports a re-run.
    pulls: frozenset[PullNumber]


class _Payload(Frozen):
    repository_id: Id = Field(validation_alias=AliasPath("repository", "id"))
    name: str = Field(validation_alias=AliasPath("repository", "full_name"))
    installation: Id = Field(validation_alias=AliasPath("installation", "id"))
    sender: str | None = Field(default=None, validation_alias=AliasPath("sender", "login"))

    def delivery(self, cause: Cause, head: str, pulls: set[int]) -> Delivery:
        repository = Repository(id=self.repository_id, name=self.name, installation=self.installation)
        event = Event(cause=cause, repository=repository, head=head, sender=self.sender)
        return Delivery(event=event, pulls=frozenset(pulls))


class _PullPayload(_Payload):
    number: int
    head: str = Field(validation_alias=AliasPath("pull_request", "head", "sha"))
    old_base: object = Field(default=None, validation_alias=AliasPath("changes", "base"))


class _LinkedPull(Frozen):
    number: int
    repository_id: int = Field(validation_alias=AliasPath("base", "repo", "id"))


class _Check(Frozen):
    head_sha: str
    pull_requests: tuple[_LinkedPull, ...] = ()


def is_signed(body: bytes, signature: str, secret: str) -> bool:
    """gidgethub's own check also lets SHA-1 and an empty secret through."""
    expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    return bool(secret) and signature.isascii() and hmac.compare_digest(signature, expected)


def parse_delivery(name: str, payload: object) -> Delivery | None:
    """None for an event that is not our business. Raises ValueError for one that is malformed."""
    if not isinstance(payload, dict):
        raise ValueError("the payload is not a JSON object")
    action = str(payload.get("action"))
    if name == "pull_request" and action in _PULL_ACTIONS:
        pull = _PullPayload.model_validate(payload)
        if action == "edited" and pull.old_base is None:
            return None
        return pull.delivery(_PULL_ACTIONS[action], pull.head, {pull.number})
    if name in ("check_run", "check_suite") and action == "rerequested":
        rerun, check = _Payload.model_validate(payload), _Check.model_validate(payload.get(name))
        # The list also holds pull requests that other repositories have from this branch.
        ours = {pull.number for pull in check.pull_requests if pull.repository_id == rerun.repository_id}
        return rerun.delivery(Cause.RERUN, check.head_sha, ours)
    return None
