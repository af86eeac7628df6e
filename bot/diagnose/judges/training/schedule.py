"""Judges by the learning rate: replicas share it, and it follows one device's curve, whatever its scale."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.diagnose.judges.training.replicas import DriftingReplicas
from bot.run.topology import Topology, named
from bot.run.training import Ranks

MIN_STEPS = 4
# As a share of the peak.
TOLERANCE = 0.3


@dataclass(frozen=True, eq=False, kw_only=True)
class OtherSchedule(TrainingEvidence):
    way = "learning rate"

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        own, alone = trial.training, trial.alone
        frames = own.first.steps[0].frames if own.first.steps else ()
        if apart := _apart(own.ranks):
            is_reported = DriftingReplicas.drift(trial)
            return not is_reported and Fault(f"On {named([trial.topology])} {apart}", frames)
        # When a metric stops improving is a matter of chance and of the batch.
        if own.first.setup.follows_a_metric:
            return own.first.setup.is_replicated
        if not alone or own.is_stopped or alone.is_stopped or trial.topology.saved_on:
            return False
        several, one = _curve(own.first.rates), _curve(alone.first.rates)
        if not several or not one:
            return False
        gaps = [(_outside(rate, at, len(several), one), at) for at, rate in enumerate(several)]
        # A warm-up of so many steps is a larger part of a shorter run, and rightly so.
        gap, at = max(gaps[several.index(1) :])
        if gap <= TOLERANCE or several.index(1) == len(several) - 1:
            return True
        if _goes_by_steps(several, one):
            return False
        expected = one[min(len(one) - 1, round((at + 0.5) / len(several) * len(one) - 0.5))]
        detail = (
            f"On {named([trial.topology])} the run has {len(several)} steps, and at step {at + 1} the rate "
            f"is at {several[at]:.0%} of its peak. As far into one device's {len(one)} steps it is at "
            f"{expected:.0%}. Work the schedule's length out from the steps that one rank makes."
        )
        return Fault(detail, frames)

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"the learning rate follows another curve on {named(failing)}"


def _apart(ranks: Ranks) -> str:
    """Describes the first step in which replicas that began with one rate have two."""
    replicas = (each.rates for each in ranks.values() if each.setup.is_replicated and each.rates)
    ranges = [(min(each), max(each)) for each in zip(*replicas, strict=False)]
    at = next((at for at, each in enumerate(ranges) if not math.isclose(*each, rel_tol=1e-3)), 0)
    if not at:
        return ""
    return (
        f"one rank makes step {at + 1} with a rate of {ranges[at][0]:.3g} and another with "
        f"{ranges[at][1]:.3g}, so their weights drift apart. Step the scheduler alike on every rank."
    )


def _curve(rates: Sequence[float]) -> list[float]:
    peak = max(rates, default=0)
    return [each / peak for each in rates] if len(rates) >= MIN_STEPS and 0 < peak < float("inf") else []


def _goes_by_steps(several: Sequence[float], one: Sequence[float]) -> bool:
    """Whether it decays with no end, as an inverse square root does, or over the last so many steps."""

    def agree(a: Iterable[float], b: Iterable[float]) -> bool:
        return all(math.isclose(x, y, abs_tol=1e-3) for x, y in zip(a, b, strict=False))

    decay = one[one.index(1) :]
    # A decay that is to reach 0 must get faster, as a share of the rate.
    slows = all(0 < b * b <= a * c * (1 + 1e-4) for a, b, c in zip(decay, decay[1:], decay[2:], strict=False))
    return (slows and agree(several, one)) or agree(several[several.index(1) :][::-1], one[::-1])


def _outside(rate: float, at: int, length: int, curve: Sequence[float]) -> float:
    """Gives how far a rate is from all that the curve has during that step and its neighbours."""
    near = curve[max(0, (at - 1) * len(curve) // length) : -(-(at + 2) * len(curve) // length)]
    return max(min(near) - rate, rate - max(near), 0)
