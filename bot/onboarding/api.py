"""Calls to GitHub through PyGithub, shared by `init` and `doctor`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from github import GithubException, UnknownObjectException
from github.Repository import Repository
from github.SelfHostedActionsRunner import SelfHostedActionsRunner

from bot.github.transport import API_VERSION
from bot.model import UsageError
from bot.onboarding.addresses import ACCOUNT, github_host

T = TypeVar("T")

# `requests` raises kinds of OSError, and PyGithub a RuntimeError for a redirect to another host.
FAILURES = (GithubException, OSError, RuntimeError)


def options(api_url: str) -> dict[str, Any]:
    """The keyword arguments for a PyGithub client."""
    # Its retries would repeat a create whose reply was lost, and sleep through a rate limit. Its pauses are
    # needless, as a few calls in a row are far below GitHub's limits.
    turned_off = dict.fromkeys(("retry", "seconds_between_requests", "seconds_between_writes"))
    return {"base_url": api_url, "api_version": API_VERSION, "per_page": 100, **turned_off}


@dataclass(frozen=True)
class SelfHostedRunner:
    labels: tuple[str, ...]
    online: bool


def runners(listed: Iterable[SelfHostedActionsRunner]) -> list[SelfHostedRunner]:
    return [
        SelfHostedRunner(tuple(str(each["name"]) for each in r.labels), r.status == "online") for r in listed
    ]


def is_enterprise_server(repository: Repository) -> bool:
    return not github_host(repository.requester.base_url).is_hosted


def unless_missing(get: Callable[[], T]) -> T | None:
    try:
        return get()
    except UnknownObjectException:
        return None


def describe(error: Exception) -> str:
    if isinstance(error, GithubException):
        message = error.data.get("message") if isinstance(error.data, dict) else None
        return f"GitHub answered {error.status}" + (f": {message}" if message else "")
    # Use the root cause, such as "Connection refused". The outer errors only wrap it.
    cause: BaseException = error
    while cause.__context__:
        cause = cause.__context__
    return f"GitHub did not answer: {cause}"


def repository_name(typed: str) -> str:
    """Extracts OWNER/REPO from that form, or from the repository's URL."""
    address = r"(?:\w+://[^/]+/|[\w.@-]+:)?"
    match = re.fullmatch(rf"{address}({ACCOUNT}/(?!\.+$)[\w.-]+?)(?:\.git)?/?", typed.strip(), re.ASCII)
    if not match:
        raise UsageError("name the repository as OWNER/REPO")
    return match[1]
