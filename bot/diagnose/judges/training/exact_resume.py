"""Judges by the run that saved: several devices must go on from its checkpoint as well as one does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from bot.diagnose.evidence import Rerun
from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.diagnose.judges.training.same_data import SameData
from bot.diagnose.judges.training.sketches import Gap, minus
from bot.model import listed
from bot.probe.protocol import Sketches, Step
from bot.run.requests import Mode
from bot.run.results import passing
from bot.run.topology import Topology, named
from bot.run.training import Ranks, Training

# The weights are read back. A step may add its terms in another order, as DDP's first does.
SAME_WEIGHTS, SAME_UPDATE, ROUNDOFFS = 1e-6, 0.01, 16
_SAVE = "Give each rank back its own random state"


@dataclass(frozen=True, eq=False, kw_only=True)
class InexactResumption(TrainingEvidence):
    way = "resuming"

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        on, row = trial.topology, trial.row
        fewest = min((each for each in passing(row) if each.resumes_itself), default=on)
        standard = row[fewest].training
        if not on.resumes_itself or on == fewest or not standard or isinstance(SameData.judge(trial), Fault):
            return False
        own, few, many = trial.training, _devices([fewest]), _devices([on])
        seen = _departure(own) if _departure(standard) == "" else None
        shares, moves = _shares_random_state(own), _goes_on_elsewhere(own, standard)
        if seen:
            detail = (
                f"On {few} a resumed run makes the same next step as the run that saved. On {many} {seen}"
            )
        elif shares:
            detail = (
                f"On {many} the ranks draw their own random numbers, but after resuming the same. {_SAVE}."
            )
        elif moves:
            detail = f"It trains on the same batches on {few} and on {many}, and after resuming on others."
        else:
            return (seen, shares, moves) != (None, None, None)
        step = own.first.steps[0]
        return Fault(detail, step.forward or step.frames)

    @property
    def on_base(self) -> Rerun:
        fewest = self.baseline._replace(saved_on=self.baseline.devices)
        return Rerun(Mode.TRAINING, (self.baseline, fewest, self.example))

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"resuming changes the training on {_devices(failing)}"


def _departure(training: Training) -> str | None:
    """Says how the first resumed step differs from the saving run's. None if that step was not seen."""
    ranks = {rank: own for rank, own in training.ranks.items() if own.steps and rank in training.saved}
    if not ranks:
        return None
    saved, matches = training.saved, _resumed_steps(training)
    # A script that finds no checkpoint begins anew, and weights that have not moved fit several steps.
    if len(matches) != 1 or not (at := matches[0]) or any(len(saved[rank].steps) <= at for rank in ranks):
        return None
    pairs = {rank: (own.steps[0], saved[rank].steps[at]) for rank, own in ranks.items()}
    if other := [rank for rank, pair in pairs.items() if not _begin_alike(*pair)]:
        return f"the weights of {_ranks(other)} are not those that were saved."
    if not any(_updates_differ(*pair) for pair in pairs.values()):
        return ""
    if other := [rank for rank, own in ranks.items() if own.samples[:1] != saved[rank].samples[at : at + 1]]:
        return f"the input of {_ranks(other)} differs in step {at + 1}. {_SAVE} and its place in the data."
    return f"step {at + 1} has the same samples and another update. {_SAVE} and its optimizer's."


def _shares_random_state(training: Training) -> bool | None:
    """Gives None unless its steps draw random numbers, and before it saved each rank drew its own."""
    runs = training.saved, training.ranks
    before, after = ([[step.random for step in own.steps[:2]] for own in each.values()] for each in runs)
    if not all(len({*own}) == 2 for own in (*before, *after)) or len({own[0] for own in before}) < 2:
        return None
    return len({own[0] for own in after}) == 1


def _goes_on_elsewhere(one: Training, other: Training) -> bool | None:
    """Compares the first batches of two resumed runs. None unless both have saved after the same ones."""
    saved, resumed = _batches(one.saved), [_batches(each.ranks)[:1] for each in (one, other)]
    if not saved or saved != _batches(other.saved) or not all(resumed):
        return None
    # A run may have been stopped as it saved in the background, and have left an older checkpoint or none.
    found = _resumed_steps(one)
    return None if 0 in found or found != _resumed_steps(other) else resumed[0] != resumed[1]


def _resumed_steps(training: Training) -> list[int]:
    """Gives the saving run's steps that begin with the weights with which the resumed run does."""
    steps = enumerate(training.saved[min(training.saved)].steps)
    return [at for at, step in steps if any(_begin_alike(each, step) for each in training.first.steps[:1])]


def _batches(ranks: Ranks) -> list[set[int]]:
    return [
        {*chain(*update)}
        for update in zip(*(each.samples for each in ranks.values() if each.samples), strict=False)
    ]


def _devices(topologies: Sequence[Topology]) -> str:
    return named(on._replace(saved_on=0) for on in topologies)


def _ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' * bool(ranks[1:])} {listed(ranks)}"


def _begin_alike(one: Step, other: Step) -> bool:
    return (
        one.before.keys() == other.before.keys()
        and Gap.between(one.before, other.before).largest <= SAME_WEIGHTS
    )


def _updates_differ(one: Step, other: Step) -> bool:
    """Goes by most arrays, as Adam makes a full step of a gradient that is only rounding."""
    return Gap.between(_update(one), _update(other)).median > max(SAME_UPDATE, ROUNDOFFS * one.epsilon)


def _update(step: Step) -> Sketches:
    return {name: minus(each, step.before[name]) for name, each in step.after.items() if name in step.before}
