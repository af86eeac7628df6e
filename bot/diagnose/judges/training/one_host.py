"""Judges by one host: the same number of devices, spread over several, must train in the same way.

Some projects give their batch for each host, so only a change that brings a difference in is reported.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from bot.diagnose.evidence import Rerun
from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.diagnose.judges.training.steps import Quantity, first_step
from bot.model import Level
from bot.rules.changed_code import WatchedFunction
from bot.run.requests import Mode
from bot.run.results import passing
from bot.run.topology import Topology, named
from bot.run.training import Training

# Hosts may read other samples, which are padded otherwise. Two hosts taken for one make a factor of 2.
MIN_FACTOR = 1.5


@dataclass(frozen=True, eq=False, kw_only=True)
class UnlikeOneHost(TrainingEvidence):
    way, needs_sound_base = "one host", True
    level_if_regression: Level = Level.WARNING

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        on, own = trial.topology, trial.training
        together = Topology(on.devices)
        one = trial.row[together].training if on.hosts > 1 and together in passing(trial.row) else None
        if not one or one.size != own.size or not (one.first.steps and own.first.steps):
            return False
        if not (seen := _batch(own, one) or _rate(own, one) or _gradient(own, one)):
            is_known = all(any(_elements(each)) or any(_first_rates(each)) for each in (own, one))
            return is_known or bool(first_step(own.ranks, one.ranks))
        detail = (
            f"On {named([on])} {seen} on one host with {on.devices}. "
            "A host's own devices may have been counted for all, or the reverse."
        )
        return Fault(detail, own.first.steps[0].frames)

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"training on {named(failing)} is not that of one host"

    def may_come_from(self, changed: Sequence[WatchedFunction]) -> bool:
        return bool(changed)

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.TRAINING, (Topology(self.example.devices), self.example))


def _is_far(ratio: float) -> bool:
    return not 1 / MIN_FACTOR < ratio < MIN_FACTOR


def _batch(own: Training, one: Training) -> str:
    pairs = zip(_elements(own), _elements(one), strict=False)
    ratio = statistics.median([a / b for a, b in pairs if a and b] or [1])
    ratio *= own.first.setup.accumulated / one.first.setup.accumulated
    return f"a step takes in {ratio:.3g} times as much data as" * _is_far(ratio)


def _elements(training: Training) -> list[int]:
    ranks = (each.steps for each in training.ranks.values() if each.steps)
    return [sum(each.elements for each in step) for step in zip(*ranks, strict=False)]


def _rate(own: Training, one: Training) -> str:
    for a, b in zip(_first_rates(own), _first_rates(one), strict=False):
        if a and b and _is_far(a / b):
            return f"the learning rate is {a / b:.3g} times that"
    return ""


def _first_rates(training: Training) -> list[float]:
    """JAX's are compiled into the step."""
    first = training.first
    return [*chain(*first.setup.rates.values(), *(each.rates for each in first.steps))]


def _gradient(own: Training, one: Training) -> str:
    """With other data or random numbers it would be no multiple."""
    found = step.differing if (step := first_step(own.ranks, one.ranks)) else None
    # An update follows the rate, which may differ a little.
    if not found or not found.factor or (found.quantity is Quantity.UPDATE and not _is_far(found.factor)):
        return ""
    return f"the {found.quantity} is {found.factor:.3g} times that"
