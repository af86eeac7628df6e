"""Judges by a checkpoint: resumed on other devices, a script must go on from where it does on the same."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.probe.protocol import Sketches, Step
from bot.run.topology import Topology, named
from bot.run.training import Ranks

# Both runs read one checkpoint.
TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False, kw_only=True)
class OtherResumption(TrainingEvidence):
    way = "checkpoint"

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        training, on = trial.training, trial.topology
        weights = [
            _norms(each, lambda step: step.before)
            for each in (training.saved, training.control, training.ranks)
        ]
        # A script that finds no checkpoint may begin anew.
        if not all(weights) or weights[0] == weights[1]:
            return False
        states = [_norms(each, lambda step: step.state) for each in (training.control, training.ranks)]
        opening = f"Saved on {named([Topology(on.saved_on)])} and resumed on {on.devices},"
        frames = training.first.steps[0].forward or training.first.steps[0].frames
        for same, other in (weights[1:], states):
            for name in (each for each in same if each in other or not other):
                if not math.isclose(same[name], other.get(name, 0), rel_tol=TOLERANCE):
                    seen = f"`{name}` has norm {other.get(name, 0):.6g}"
                    return Fault(
                        f"{opening} {seen}; resumed on {on.saved_on} it has {same[name]:.6g}.", frames
                    )
        fresh = trial.row.get(Topology(on.devices))
        has_one_order = fresh and fresh.training and _rows(fresh.training.ranks) & _rows(training.saved)
        if has_one_order and not _rows(training.ranks) & _rows(training.control):
            detail = f"it goes on at another place in the data than on {on.saved_on}"
            return Fault(f"{opening} {detail}, so samples are skipped or repeated.", frames)
        return True

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"a checkpoint gives another state on {named(failing)}"


def _norms(ranks: Ranks, read: Callable[[Step], Sketches]) -> dict[str, float]:
    """Gives the norm of each whole array before the first step, however it is sharded."""
    parts = defaultdict(set)
    for own in ranks.values():
        for name, sketch in (item for step in own.steps[:1] for item in read(step).items()):
            weight = own.setup.weights.get(name.rpartition(" of ")[2])
            # A count of steps is the same on every rank.
            is_shared = not weight or len({abs(each) for each in sketch.sums}) == 1
            parts[name].add(("" if is_shared or not weight else weight.share, sketch))
    return {name: math.hypot(*sorted(sketch.norm for _, sketch in each)) for name, each in parts.items()}


def _rows(ranks: Ranks) -> set[int]:
    return {row for own in ranks.values() for step in own.steps[:1] for row in step.rows}
