"""The result of one of doctor's checks."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from github import GithubException

from bot.model import UsageError
from bot.onboarding import api

NETWORK_REMEDY = (
    "Check RANKSWEEP_API_URL and RANKSWEEP_GITHUB_URL. Set HTTPS_PROXY for a proxy, and SSL_CERT_FILE for a "
    "private certificate authority."
)


class DoctorStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "FAILED"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Diagnosis:
    status: DoctorStatus
    detail: str
    remedy: str = ""


ok = partial(Diagnosis, DoctorStatus.OK)
warning = partial(Diagnosis, DoctorStatus.WARNING)
failed = partial(Diagnosis, DoctorStatus.FAILED)
not_checked = partial(Diagnosis, DoctorStatus.NOT_CHECKED)


def run_safely(check: Callable[[], Diagnosis]) -> Diagnosis:
    """Runs a check, and turns any exception into a failure so that the other checks still run."""
    try:
        return check()
    except UsageError as error:
        return failed(str(error), "Correct that setting, here and where the service runs.")
    except GithubException as error:
        refused = error.status == 403 and "not accessible" in str(error.data)
        remedy = "Grant the permissions named above." if refused else "Try again in a few minutes."
        return failed(api.describe(error), remedy)
    except OSError as error:
        return failed(api.describe(error), NETWORK_REMEDY)
    except Exception as error:
        return failed(f"the check broke: {error!r}", "If no setting explains it, report this as a bug.")
