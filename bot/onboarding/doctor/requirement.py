"""Checks that a runner, which has no credentials of ours, can download the ranksweep that it is told to."""

from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

from bot.actions.requirement import VARIABLE, location
from bot.onboarding.doctor.result import Diagnosis, failed, not_checked, ok, warning

SECONDS = 20
_PUBLISH = f"Set {VARIABLE} to a wheel that runners can read: at a URL with no login, or at a path on each."


def check_download(requirement: str) -> Diagnosis:
    url, said = urlsplit(location(requirement)), f"runners will install {requirement}"
    vcs, _, scheme = url.scheme.rpartition("+")
    if scheme == "ssh":
        return warning(f"{said}, for which each needs a key that pull requests could read", _PUBLISH)
    if scheme not in ("http", "https") or vcs not in ("", "git"):
        return not_checked(said, "Make sure that each runner, and each container, can read it.")
    # As git begins a clone.
    refs = {"path": f"{url.path.partition('@')[0].rstrip('/')}/info/refs", "query": "service=git-upload-pack"}
    try:
        urlopen(
            url._replace(scheme=scheme, fragment="", **refs if vcs else {}).geturl(), timeout=SECONDS
        ).close()
    except OSError as error:
        if isinstance(error, HTTPError) and error.code in (401, 403, 404):
            return failed(
                f"runners cannot install {requirement}: with no login it answers {error.code}", _PUBLISH
            )
        return not_checked(f"{said}, which this host cannot reach: {error}", "Make sure that they can.")
    return ok(said)
