"""Finds the pip requirement that installs this same ranksweep on a runner.

It is never the bare name: ranksweep is not on PyPI, where the name may be somebody else's.
"""

import os
import re
from collections.abc import Mapping
from importlib.metadata import distributions
from urllib.parse import urlsplit

from pydantic import Field, ValidationError

from bot.model import Frozen, UsageError

VARIABLE = "RANKSWEEP_REQUIREMENT"
ADVICE = (
    f"set {VARIABLE} to a URL that the runners can install it from, "
    "such as git+https://HOST/OWNER/ranksweep@COMMIT or that of a wheel"
)
_LOCATION = re.compile(r"(ranksweep(\[[\w,]+\])?\s*@\s*)?(?P<url>([a-z+]+://|/)\S+)", re.IGNORECASE)


class UnknownRequirement(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; {ADVICE}")
        self.cause = cause


class _Vcs(Frozen):
    vcs: str
    commit_id: str


class _Archive(Frozen):
    hashes: dict[str, str] = Field(default_factory=dict)


class _Origin(Frozen):
    """An installation's direct_url.json."""

    url: str
    subdirectory: str | None = None
    vcs_info: _Vcs | None = None
    archive_info: _Archive = _Archive()


def pinned_version(env: Mapping[str, str] = os.environ) -> str:
    """The workflow's `version` input. A `UsageError` says what to set if it cannot be known."""
    if given := env.get(VARIABLE, "").strip():
        return _checked(given)
    installed = next(iter(distributions(name="ranksweep")), None)
    return _checked(from_origin(installed.read_text("direct_url.json") if installed else None))


def from_origin(direct_url: str | None) -> str:
    try:
        origin = _Origin.model_validate_json(direct_url or "")
    except ValidationError:
        raise UnknownRequirement("this installation does not record where ranksweep came from") from None
    if origin.url.startswith("file:"):
        raise UnknownRequirement("ranksweep was installed from this machine's disk")
    vcs = origin.vcs_info
    url = f"{vcs.vcs}+{origin.url}@{vcs.commit_id}" if vcs else origin.url
    details = {"sha256": origin.archive_info.hashes.get("sha256"), "subdirectory": origin.subdirectory}
    fragment = "&".join(f"{key}={value}" for key, value in details.items() if value)
    return f"{url}#{fragment}" if fragment else url


def location(requirement: str) -> str:
    """Gives a requirement's URL or path."""
    if not (match := _LOCATION.fullmatch(requirement)):
        raise UnknownRequirement("ranksweep is not on PyPI and cannot be installed by name")
    return match["url"]


def _checked(requirement: str) -> str:
    scheme, host = urlsplit(location(requirement))[:2]
    # Whoever can read a repository's workflow runs can read their inputs.
    if "@" in host and (not scheme.endswith("ssh") or ":" in host.partition("@")[0]):
        raise UnknownRequirement("the URL of ranksweep holds credentials, which a workflow's log would show")
    return requirement
