"""Judges by hash seeds: a rank's labels and samples must not follow the order of a set in its own process.

The first rank has the same seed in both runs. That it repeats its step shows that nothing else is random.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bot.diagnose.evidence import Rerun
from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.diagnose.judges.training.steps import MIN_TOLERANCE, ROUNDOFFS, first_step
from bot.probe.protocol import Step
from bot.run.requests import Mode
from bot.run.results import passing
from bot.run.topology import Topology, named


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnSetOrder(TrainingEvidence):
    way = "hash seeds"

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        on, own = _with_one_seed(trial.topology), trial.training.ranks
        alike = trial.row[on].training if on != trial.topology and on in passing(trial.row) else None
        pairs = {
            rank: (own[rank].steps[0], first)
            for rank, each in (alike.ranks.items() if alike else ())
            for first in each.steps[:1]
            if rank in own and own[rank].steps and (first.losses or first.data)
        }
        if not alike or 0 not in pairs or not _is_repeated(*pairs.pop(0)):
            return False
        # Without losses, only the update tells other samples from the same in another order.
        update = None if trial.training.first.steps[0].losses else first_step(own, alike.ranks)
        if update and not update.differing:
            return bool(pairs)
        for rank, (step, before) in pairs.items():
            if not _is_repeated(step, before):
                what = "other inputs" if step.data != before.data else "the same inputs and another loss"
                return Fault(
                    f"With a hash seed of its own, rank {rank} has {what} in its first step. So the ranks "
                    "may not agree on the ids of labels or tokens, or on who reads what.",
                    step.forward or step.frames,
                )
        return bool(pairs)

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"each rank's data follows its own order of a set on {named(map(_with_one_seed, failing))}"

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.TRAINING, (_with_one_seed(self.example), self.example))


def _with_one_seed(on: Topology) -> Topology:
    return on._replace(own_hash_seeds=False)


def _is_repeated(step: Step, before: Step) -> bool:
    """The order of a set may also be that of a sum. No loss of a single JAX host is known."""
    if not step.losses:
        return step.data == before.data
    tolerance = max(MIN_TOLERANCE, ROUNDOFFS * step.epsilon)
    return math.isclose(sum(step.losses), sum(before.losses), rel_tol=tolerance)
