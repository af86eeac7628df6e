"""What one run in the sandbox may use, and the words for going past it."""

from dataclasses import dataclass
from enum import StrEnum

MIB, GIB = 2**20, 2**30


class ReviewStopped(Exception):
    """A pull request cannot be reviewed, and trying again would not help. The message is for its check."""


class Limit(StrEnum):
    """Each by the variable that sets it."""

    MEMORY = "RANKSWEEP_SANDBOX_MEMORY"
    PROCESSES = "RANKSWEEP_SANDBOX_PROCESSES"
    DISK = "RANKSWEEP_SANDBOX_DISK"
    OUTPUT = "RANKSWEEP_SANDBOX_OUTPUT"
    ENVIRONMENT = "RANKSWEEP_ENVIRONMENT_DISK"
    BUILD_TIME = "RANKSWEEP_ENVIRONMENT_SECONDS"
    CHECKOUT = "RANKSWEEP_CHECKOUT_DISK"
    CACHED_ENVIRONMENTS = "RANKSWEEP_CACHE_ENVIRONMENTS"
    CACHED_MIRRORS = "RANKSWEEP_CACHE_MIRRORS"
    CACHED_OUTCOMES = "RANKSWEEP_CACHE_OUTCOMES"


DEFAULTS = {
    Limit.MEMORY: 8 * GIB,
    Limit.PROCESSES: 4096,
    Limit.DISK: 2 * GIB,
    Limit.OUTPUT: 32 * MIB,
    Limit.ENVIRONMENT: 10 * GIB,
    Limit.BUILD_TIME: 1800,
    Limit.CHECKOUT: 2 * GIB,
    Limit.CACHED_ENVIRONMENTS: 20 * GIB,
    Limit.CACHED_MIRRORS: 10 * GIB,
    Limit.CACHED_OUTCOMES: 2 * GIB,
}
COUNTED = (Limit.PROCESSES, Limit.BUILD_TIME)

_OVER_LIMIT = {
    Limit.MEMORY: "used more than {} of memory",
    Limit.PROCESSES: "ran more than {} processes and threads at once",
    Limit.DISK: "wrote more than {} of files and captured output",
    Limit.OUTPUT: "printed more than {}",
    Limit.ENVIRONMENT: "took more than {} of disk",
    Limit.BUILD_TIME: "took more than {} s",
    Limit.CHECKOUT: "holds more than {} of files",
}


@dataclass(frozen=True)
class Deadline:
    seconds: float
    # Completes "the review ...".
    over_limit: str


def over_limit(limit: Limit, allowed: int) -> str:
    amount = str(allowed) if limit in COUNTED else _size(allowed)
    return f"{_OVER_LIMIT[limit].format(amount)}, the limit that {limit} sets on the service"


def _size(size: int) -> str:
    return f"{size / GIB:g} GiB" if size >= GIB else f"{size / MIB:g} MiB"
