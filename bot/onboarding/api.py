"""PyGithub, as `init` and `doctor` both use it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypedDict, TypeVar

from github import GithubException, UnknownObjectException
from github.SelfHostedActionsRunner import SelfHostedActionsRunner

from bot.github.transport import API_VERSION
from bot.model import UsageError
from bot.onboarding.addresses import ACCOUNT

T = TypeVar("T")

# `requests` raises kinds of OSError, and PyGithub a RuntimeError for a redirect to another host.
FAILURES = (GithubException, OSError, RuntimeError)


class ClientOptions(TypedDict):
    base_url: str
    api_version: str
    per_page: int
    retry: None
    seconds_between_requests: None
    seconds_between_writes: None


def options(api_url: str) -> ClientOptions:
    return ClientOptions(
        base_url=api_url,
        api_version=API_VERSION,
        per_page=100,
        # Its retries would repeat a create whose reply was lost, and sleep through a rate limit.
        retry=None,
        # A few calls in a row are far below GitHub's limits.
        seconds_between_requests=None,
        seconds_between_writes=None,
    )


@dataclass(frozen=True)
class SelfHostedRunner:
    labels: tuple[str, ...]
    online: bool


def runners(listed: Iterable[SelfHostedActionsRunner]) -> list[SelfHostedRunner]:
    return [
        SelfHostedRunner(tuple(str(each["name"]) for each in r.labels), r.status == "online") for r in listed
    ]


def unless_missing(get: Callable[[], T]) -> T | None:
    try:
        return get()
    except UnknownObjectException:
        return None


def describe(error: Exception) -> str:
    if isinstance(error, GithubException):
        message = error.data.get("message") if isinstance(error.data, dict) else None
        return f"GitHub answered {error.status}" + (f": {message}" if message else "")
    # The first of a chain says "Connection refused"; the last wraps that in three more.
    cause: BaseException = error
    while cause.__context__:
        cause = cause.__context__
    return f"GitHub did not answer: {cause}"


def repository_name(typed: str) -> str:
    """OWNER/REPO, also from the repository's address."""
    address = r"(?:\w+://[^/]+/|[\w.@-]+:)?"
    match = re.fullmatch(rf"{address}({ACCOUNT}/(?!\.+$)[\w.-]+?)(?:\.git)?/?", typed.strip(), re.ASCII)
    if not match:
        raise UsageError("name the repository as OWNER/REPO")
    return match[1]
