"""Judges by a checkpoint: resumed on other devices, a script must go on from where it does on the same."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bot.diagnose.evidence import Rerun
from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.diagnose.judges.training.samples import is_drawn_with_replacement
from bot.probe.protocol import Sketches, Step
from bot.run.requests import Mode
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
        # A script that finds no checkpoint may begin anew. NaN is no standard, as it equals nothing.
        if not all(weights) or weights[0] == weights[1] or math.isnan(sum(weights[1].values())):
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
        if detail := _other_place(trial):
            return Fault(f"{opening} {detail}, so samples are skipped or repeated.", frames)
        return True

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.TRAINING, (self.baseline, self.example, _reversed(self.example)))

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


def _reversed(on: Topology) -> Topology:
    return Topology(on.saved_on, saved_on=on.devices)


def _other_place(trial: Trial) -> str:
    training, on = trial.training, trial.topology
    if not (result := trial.row.get(_reversed(on))) or not (other := result.training):
        return ""
    # Samples that are drawn at random have no place to go on from.
    if any(is_drawn_with_replacement(each.saved) for each in (training, other)):
        return ""
    begun, other_begun, resumed = map(_first_samples, (training.saved, other.saved, training.ranks))
    if begun & other_begun and not resumed & _first_samples(training.control):
        return f"it goes on at another place in the data than on {on.saved_on}"
    # With the same batches, both counts have saved at one place. The smaller is taken to be right.
    is_due = on.saved_on > on.devices and begun and begun == other_begun
    if is_due and not resumed & _first_samples(other.control):
        return f"it goes on at another place in the data than if it had been saved on {on.devices}"
    return ""


def _first_samples(ranks: Ranks) -> set[int]:
    return {sample for own in ranks.values() for update in own.samples[:1] for sample in update}
