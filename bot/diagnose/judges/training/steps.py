"""Compares the steps that several devices made with those of one device that repeated them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from bot.diagnose.judges.training.sketches import Gap, common_factor, minus
from bot.probe.protocol import Sketch, Sketches, Step
from bot.run.training import Ranks

# As a share of an array's norm. Sound float32 code stays a hundred times below it.
MIN_TOLERANCE = 1e-3
ROUNDOFFS = 16
# After the first update the weights differ in rounding, which can flip a ReLU or a routing decision.
LATER_TOLERANCE = 1e-2
# Adam scales even a gradient of pure rounding noise up to a full step.
ADAPTIVE_TOLERANCE = 0.1
_FLOAT32 = 2.0**-23

# A rank, and the name of a parameter.
Part = tuple[int, str]


class Quantity(StrEnum):
    GRADIENT = "gradient"
    CLIPPED = "clipped gradient"
    UPDATE = "update"


@dataclass(frozen=True)
class Difference:
    quantity: Quantity
    # As a share of one device's. What is above the tolerance counts.
    share: float
    tolerance: float
    # The parts that differ, in the model's order, and how many were compared.
    parts: Sequence[Part]
    compared: int
    # If they are all one multiple of one device's.
    factor: float | None
    # Some array that is not negligible agrees, as it would not if the forward pass differed.
    agrees_in_part: bool
    # The rounding of the weights alone could make it.
    is_rounding: bool = False

    @property
    def counts(self) -> bool:
        return self.share > self.tolerance and not self.is_rounding


@dataclass(frozen=True)
class ComparedStep:
    number: int
    # By rank.
    several: Mapping[int, Step]
    one: Mapping[int, Step]
    differences: Sequence[Difference]

    @property
    def first(self) -> Step:
        return self.several[min(self.several)]

    @property
    def differing(self) -> Difference | None:
        return next((each for each in self.differences if each.counts), None)

    @property
    def loss(self) -> float | None:
        losses = self.one[min(self.one)].losses
        return sum(losses) if losses else None

    @property
    def all_losses(self) -> float:
        return sum(loss for step in self.several.values() for loss in step.losses)

    @property
    def losses_agree(self) -> bool | None:
        """The ranks' losses add up to a whole multiple of one device's, however each is weighted."""
        if not self.loss or not math.isfinite(ratio := self.all_losses / self.loss):
            return None
        return math.isclose(ratio, max(1, round(ratio)), rel_tol=max(1e-5, self.first.epsilon / 4))

    def norms(self) -> tuple[float, float]:
        """Gives the norm of the gradient, or else of the update, on several devices and on one."""
        read = _gradient if self.first.gradient else _update
        several, one = _parts(self.several, read), _parts(self.one, read)
        # Replicas count once.
        distinct = {(key[1], each): key for key, each in one.items() if key in several}.values()
        return math.hypot(*(several[key].norm for key in distinct)), math.hypot(
            *(one[key].norm for key in distinct)
        )


def _gradient(step: Step) -> Sketches:
    return step.unclipped or step.gradient


def _update(step: Step, after: Sketches | None = None) -> Sketches:
    return {
        name: minus(each, step.before[name])
        for name, each in (after or step.after).items()
        if name in step.before
    }


def _parts(steps: Mapping[int, Step], read: Callable[[Step], Sketches]) -> dict[Part, Sketch]:
    return {(rank, name): each for rank, step in steps.items() for name, each in read(step).items()}


def compared_steps(several: Ranks, one: Ranks, tiled: bool = False) -> Iterator[ComparedStep]:
    """With `tiled`, compares the step in which every device had the first one's input."""
    ranks = [rank for rank in one if rank in several]
    length = min((len(each[rank].steps) for each in (several, one) for rank in ranks), default=0)
    epsilons = {
        (rank, name): each.epsilon for rank in ranks for name, each in several[rank].setup.weights.items()
    }
    for at in range(min(length, 1) if tiled else length):
        many, single = ({rank: each[rank].steps[at] for rank in ranks} for each in (several, one))
        if found := [*_differences(many, single, epsilons, at, tiled)]:
            yield ComparedStep(at + 1, many, single, found)


def begin_alike(step: ComparedStep) -> bool:
    several, one = (_parts(each, lambda step: step.before) for each in (step.several, step.one))
    return several.keys() <= one.keys() and Gap.between(several, one).largest < max(1e-5, step.first.epsilon)


def first_step(several: Ranks, one: Ranks) -> ComparedStep | None:
    """Of two runs that were left to themselves. None unless they begin with the same weights."""
    step = next(compared_steps(several, one), None)
    return step if step and begin_alike(step) else None


def _differences(
    many: Mapping[int, Step], one: Mapping[int, Step], epsilons: Mapping[Part, float], at: int, tiled: bool
) -> Iterator[Difference]:
    steps = [*many.values(), *one.values()]
    tolerance = max(LATER_TOLERANCE if at else MIN_TOLERANCE, ROUNDOFFS * max(each.epsilon for each in steps))
    if tiled and not all(each.tiled for each in steps):
        return
    readers: dict[Quantity, Callable[[Step], Sketches]] = {Quantity.GRADIENT: lambda step: step.gradient}
    if tiled:
        readers = {Quantity.GRADIENT: lambda step: {name: step.tiled[name] for name in step.gradient}}
    elif all(each.unclipped for each in steps):
        readers = {Quantity.GRADIENT: _gradient, Quantity.CLIPPED: lambda step: step.gradient}
    for quantity, read in readers.items():
        several, single = _parts(many, read), _parts(one, read)
        if (gap := Gap.between(several, single)).shares:
            yield _difference(quantity, gap.largest, tolerance, gap, several, single)
    several, single = (
        _parts(each, lambda step: _update(step, step.tiled if tiled else None)) for each in (many, one)
    )
    # An update is the difference of two sets of weights, and keeps their rounding errors.
    weights = _parts(one, lambda step: step.after)
    slack = {
        key: ROUNDOFFS * max(_FLOAT32, epsilons.get(key, 0)) * each.norm for key, each in weights.items()
    }
    gap, beyond = Gap.between(several, single), Gap.between(several, single, slack=slack)
    shares = gap.largest, beyond.largest
    if steps[0].is_adaptive:
        # In half precision the signs of small gradients flip, and Adam's steps with them.
        tolerance, shares = max(ADAPTIVE_TOLERANCE, 3 * math.sqrt(tolerance)), (gap.median, beyond.median)
    found = _difference(Quantity.UPDATE, shares[0], tolerance, beyond, several, single)
    yield replace(found, is_rounding=shares[1] <= tolerance)


def _difference(
    quantity: Quantity,
    share: float,
    tolerance: float,
    gap: Gap[Part],
    several: Mapping[Part, Sketch],
    one: Mapping[Part, Sketch],
) -> Difference:
    parts = gap.above(tolerance)
    factor = common_factor({key: several[key] for key in parts}, one, tolerance) if parts else None
    # Sketches only estimate a distance, but they hold the norms.
    share = abs(factor - 1) if factor and share > tolerance else share
    least = max(each.norm for each in one.values()) / 10 if one else 0
    in_part = any(each < tolerance / 4 and one[key].norm > least for key, each in gap.shares.items())
    return Difference(
        quantity, share, tolerance, parts, len({name for _, name in gap.shares}), factor, in_part
    )
