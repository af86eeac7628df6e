"""Chooses a job's GPU pool, and the order of the jobs in a pool. Nothing here does I/O."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from bot.policy import Policy
from bot.policy.gpu import Pool

EXACT_POSITIONS = 3


@dataclass(frozen=True)
class PoolJob:
    """A job in a pool. Ids rise with the time of approval."""

    id: int
    repository_id: int
    # How many jobs at once its repository's config allows.
    capacity: int
    slot: int | None = None
    position: int | None = None


def gpus_needed(policy: Policy, changed: Collection[str] | None) -> int:
    """The largest count that will run. If `changed` is None, every downstream suite is assumed to run."""
    suites = [suite for suite in policy.downstream if changed is None or suite.is_triggered_by(changed)]
    return max([*policy.counts, *(count for suite in suites for count in suite.counts)])


def smallest_fit(pools: Sequence[Pool], gpus: int) -> Pool:
    """The smallest pool with enough GPUs, or else the largest, whose missing counts go unchecked."""
    enough = min(gpus, max(pool.gpus for pool in pools))
    return min((pool for pool in pools if pool.gpus >= enough), key=lambda pool: pool.gpus)


def pool_key(installation: int, pool: Pool) -> str:
    """Identifies a pool. Repositories of one installation that name the same runners share it."""
    group = f":{pool.group.lower()}" if pool.group else ""
    return f"{installation}:{','.join(sorted({label.lower() for label in pool.runs_on}))}{group}"


def fair_order(pool_jobs: Collection[PoolJob], last_served: Mapping[int, float]) -> list[PoolJob]:
    """Orders the waiting jobs: repositories take turns, and within one the oldest approval is first."""
    ahead = Counter(job.repository_id for job in pool_jobs if job.slot is not None)
    turns = {}
    for job in sorted((job for job in pool_jobs if job.slot is None), key=lambda job: job.id):
        turns[job] = (ahead[job.repository_id], last_served.get(job.repository_id, 0), job.id)
        ahead[job.repository_id] += 1
    return sorted(turns, key=turns.__getitem__)


def free_slot(job: PoolJob, pool_jobs: Collection[PoolJob]) -> int | None:
    taken = {other.slot for other in pool_jobs if other.slot is not None}
    return min(set(range(job.capacity)) - taken) if len(taken) < job.capacity else None


def position_range(position: int) -> range:
    """The range that a check shows for a position: 1, 2, 3, then 4 to 6, 7 to 12 and so on.

    When a long queue moves, only the few checks whose range changes must be rewritten.
    """
    if position <= EXACT_POSITIONS:
        return range(position, position + 1)
    last = EXACT_POSITIONS
    while last < position:
        last *= 2
    return range(last // 2 + 1, last + 1)
