"""How one check came out."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from github import GithubException

from bot.model import UsageError
from bot.onboarding import api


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


def ok(detail: str) -> Diagnosis:
    return Diagnosis(DoctorStatus.OK, detail)


def warning(detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(DoctorStatus.WARNING, detail, remedy)


def failed(detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(DoctorStatus.FAILED, detail, remedy)


def not_checked(detail: str, remedy: str = "") -> Diagnosis:
    return Diagnosis(DoctorStatus.NOT_CHECKED, detail, remedy)


def run_safely(check: Callable[[], Diagnosis]) -> Diagnosis:
    """Whatever goes wrong in one check, the others still run."""
    try:
        return check()
    except UsageError as error:
        return failed(str(error), "Correct that setting, here and where the service runs.")
    except GithubException as error:
        refused = error.status == 403 and "not accessible" in str(error.data)
        remedy = "Grant the permissions named above." if refused else "Try again in a few minutes."
        return failed(api.describe(error), remedy)
    except OSError as error:
        return failed(api.describe(error), "Check the network and RANKSWEEP_API_URL, and try again.")
    except Exception as error:
        return failed(f"the check broke: {error!r}", "If no setting explains it, report this as a bug.")
