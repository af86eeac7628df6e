"""Judges by one device: given the same weights and the data of all ranks, it must make the same steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from bot.diagnose.judges.differences import NOISE_FACTOR
from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial, trials
from bot.diagnose.judges.training.replicas import DriftingReplicas, frozen_apart
from bot.diagnose.judges.training.steps import ComparedStep, Difference, Quantity, begin_alike, compared_steps
from bot.probe.protocol import Setup, Sketches
from bot.run.results import Row
from bot.run.topology import Topology, named
from bot.run.training import Ranks, Training

BEYOND_ROUNDING = 0.05


@dataclass(frozen=True)
class Comparison:
    steps: Sequence[ComparedStep] = ()
    # Every device had the first one's input and key.
    is_tiled: bool = False
    # Why it says nothing.
    why: str = ""

    @property
    def differing(self) -> ComparedStep | None:
        return next((each for each in self.steps if each.differing), None)


def compare(trial: Trial) -> Comparison:
    """Gives no steps and no reason where one device was not asked."""
    training = trial.training
    if training.why or not training.repeated:
        return Comparison(why=training.why)
    several = training.steady or training.ranks
    is_tiled = any(each.setup.draws for each in several.values())
    found = Comparison([*compared_steps(several, training.repeated, is_tiled)], is_tiled)
    # With a key for each row of the global batch, the devices draw just what one does.
    if is_tiled and found.differing:
        whole = Comparison([*compared_steps(several, training.repeated)][:1])
        if whole.steps and not whole.differing:
            found, is_tiled = whole, False
    if not found.steps:
        return Comparison(
            why="each device draws its own random numbers" if is_tiled else "one device made no step"
        )
    if not begin_alike(found.steps[0]):
        return Comparison(why="one device could not be given the ranks' first weights")
    # Two arrays of NaN neither agree nor differ.
    finite = Comparison([*takewhile(_is_finite_on_one, found.steps)])
    if len(finite.steps) < len(found.steps) and not finite.differing:
        return Comparison(why="one device gets NaN or infinity from the ranks' weights and data")
    if not _has_moved(found.steps):
        return Comparison(why="its gradient is zero")
    step = found.differing
    if step and (DriftingReplicas.drift(trial) or frozen_apart(trial)):
        # That is the finding, or it is meant.
        return Comparison(found.steps, is_tiled, "its replicas differ")
    why = step and step.differing and _excuse(trial, several, step, step.differing)
    # The steps before it stand, if they changed anything.
    if step and why:
        before = found.steps[: step.number - 1]
        return Comparison(before, is_tiled) if _has_moved(before) else Comparison((), is_tiled, why)
    return found


def _not_finite(*arrays: Sketches) -> list[str]:
    return [name for each in arrays for name, sketch in each.items() if not math.isfinite(sketch.norm)]


def _is_finite_on_one(step: ComparedStep) -> bool:
    return not any(_not_finite(each.gradient, each.after, each.tiled) for each in step.one.values())


def _first_not_finite(ranks: Ranks, with_losses: bool = True) -> Fault | None:
    steps = ((number, step) for own in ranks.values() for number, step in enumerate(own.steps, 1))
    for number, step in sorted(steps, key=lambda each: each[0]):
        # A loop may drop a pass whose loss is not finite, and step after the next.
        if with_losses and step.losses and not any(map(math.isfinite, step.losses)):
            return Fault(f"the loss of step {number} is NaN or infinite", step.frames)
        if names := _not_finite(step.after):
            return Fault(f"`{names[0]}` holds NaN or infinity after step {number}", step.frames)
    return None


def _finite_only_on_one(trial: Trial) -> Fault | None:
    """It needs no repeat, so every topology is judged."""
    if trial.topology.saved_on or not (found := _first_not_finite(trial.training.ranks)):
        return None
    alone = trial.alone.ranks if trial.alone else {}
    repeats = [each.training.repeated for each in trial.row.values() if each.training]
    # The ranks may only have come to a bad sample sooner. But a repeat shares the loss of their empty batch.
    is_shared = _first_not_finite(alone) or any(_first_not_finite(each, False) for each in repeats)
    if is_shared or not (alone or any(own.steps for each in repeats for own in each.values())):
        return None
    detail = f"On {named([trial.topology])} {found.detail}. One device's first steps stay finite."
    return Fault(detail, found.frames)


def _has_moved(steps: Sequence[ComparedStep]) -> bool:
    return any(any(each.norms()) for each in steps)


def _excuse(trial: Trial, several: Ranks, step: ComparedStep, difference: Difference) -> str:
    """Says why a difference may be meant, or be of our own making."""
    if math.isinf(difference.share):
        return ""
    training = trial.training
    setup, squares = training.repeated[min(training.repeated)].setup, several[min(several)].setup.squares
    if setup.draws != several[min(several)].setup.draws:
        return "how many random numbers a device draws depends on the count, and is compiled into its step"
    if setup.accumulated != several[min(several)].setup.accumulated:
        return "how many batches it accumulates depends on the count, and is compiled into its step"
    if any(size * setup.joined in setup.squares - squares for size in squares):
        return "its loss compares the samples of one rank with each other, so it rightly depends on the count"
    is_forward_right = difference.agrees_in_part or (step.losses_agree and step.first.epsilon < 1e-6)
    if setup.has_guessed and not (difference.factor or is_forward_right):
        return "one device differs, perhaps because the ranks' shards or padded batches were joined wrongly"
    if setup.has_other_fractions and not (difference.factor or step.losses_agree):
        return "its loss takes a number that each rank draws or works out anew, as for mixup or annealing"
    alone = trial.alone.first.steps[0] if trial.alone else None
    if difference.factor and setup.growth > 1 and _is_near(difference.factor * setup.growth, 1):
        tiled = [*compared_steps(several, training.repeated, tiled=True)]
        own = sum(alone.losses) if alone else 0
        is_larger = step.first.is_summed or (own and (step.loss or 0) / own > math.sqrt(setup.growth))
        has_grown = is_larger and _is_near(step.all_losses, step.loss or 0)
        if has_grown or (tiled and not tiled[0].differing):
            return "its loss grows with the batch, so one device's larger batch gives a larger gradient"
    if difference.factor and not step.first.is_adaptive and _is_made_up_for(trial, step, difference.factor):
        return "its gradient is scaled by the count, and its learning rate makes up for that"
    if _follows_rates(difference, several[min(several)].setup, setup):
        return "its learning rate depends on the count, and is compiled into its step"
    if (
        not difference.factor
        and NOISE_FACTOR * _noise(training, step.number, difference.quantity) > difference.share
    ):
        return "one device's own steps change as much with rounding, random numbers or the rows' order"
    return ""


def _noise(training: Training, number: int, quantity: Quantity) -> float:
    """Gives by how much one device's own step changes. Of random noise, one step is too small a sample."""
    shares = {
        step.number: max((each.share for each in step.differences if each.quantity is quantity), default=0)
        for step in compared_steps(training.nudged, training.repeated)
    }
    own = shares.get(number, 0)
    return max(shares.values()) if own > BEYOND_ROUNDING else own


def _is_made_up_for(trial: Trial, step: ComparedStep, factor: float) -> bool:
    """Goes by that optimizer's first rate that is not 0, as a warm-up may begin there."""
    pairs = zip(trial.training.first.steps, trial.alone.first.steps if trial.alone else (), strict=False)
    own = ((a, b) for a, b in pairs if a.optimizer == b.optimizer == step.first.optimizer)
    rates = (pair for a, b in own for pair in zip(a.rates, b.rates, strict=False) if any(pair))
    return any(_is_near(factor * a, b) for a, b in islice(rates, 1))


def _follows_rates(difference: Difference, several: Setup, one: Setup) -> bool:
    """Whether their learning rates differ, and in a way that can give this difference."""
    places = several.rates.keys() & one.rates.keys()
    pairs = [(a, b) for at in places for a, b in zip(several.rates[at], one.rates[at], strict=True) if a != b]
    return any(not difference.factor or _is_near(difference.factor * b, a) for a, b in pairs)


def _is_near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=0.05)


@dataclass(frozen=True, eq=False, kw_only=True)
class UnlikeOneDevice(TrainingEvidence):
    way, needs_noise = "one device", True

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        if fault := _finite_only_on_one(trial):
            return fault
        found = compare(trial)
        step = found.differing
        if found.why or not step or not (difference := step.differing):
            return bool(found.steps) and not found.why
        given = (
            "With every device given one device's input and key"
            if found.is_tiled
            else "With the same weights and data as one device"
        )
        what = f"the {difference.quantity} of step {step.number} on {named([trial.topology])}"
        detail = f"{given}, {what} {_how(difference)}."
        frames = max((each.frames for each in step.several.values()), key=len)
        clip = step.first.clip if difference.quantity is Quantity.CLIPPED else None
        return Fault(
            f"{detail} {_where(step, difference)}".rstrip(),
            [*frames, *filter(None, [clip])],
            bool(difference.factor),
        )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"training on {named(failing)} is not that of one device"


def is_trained(row: Row) -> bool:
    """Whether a test's training could be compared with one device's on some topology."""
    return any(map(UnlikeOneDevice.judge, trials(row, True)))


def _how(difference: Difference) -> str:
    if difference.factor:
        return f"is {difference.factor:.3g} times one device's"
    if math.isinf(difference.share):
        return "holds NaN or infinity"
    digits = 0 if difference.share >= 0.1 else 1
    return f"differs from one device's by about {difference.share:.{digits}%} of its norm"


def _where(step: ComparedStep, difference: Difference) -> str:
    names = [*dict.fromkeys(name for _, name in difference.parts)]
    if difference.quantity is Quantity.CLIPPED:
        return "Before clipping it agrees, so the ranks may clip by the norm of their own part."
    is_forward = (
        step.losses_agree is False and difference.quantity is Quantity.GRADIENT and not difference.factor
    )
    which = f"`{names[0 if is_forward else -1]}`" if names else ""
    which = (
        f"{len(names)} of {difference.compared} parameters differ, first {which}"
        if names[1:]
        else f"Only {which} differs"
        if difference.compared > 1
        else f"That is {which}"
    )
    if difference.quantity is Quantity.UPDATE:
        return f"{which}{', although the gradient agrees' * bool(step.first.gradient)}."
    if is_forward:
        return f"The loss differs too, so it begins in the forward pass. {which}."
    return (
        f"The loss agrees, so it begins in the backward pass. {which}." if step.losses_agree else f"{which}."
    )
