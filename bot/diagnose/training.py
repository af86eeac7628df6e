"""Accounts for training: in which ways it was judged, how far it is from one device's, and what was left."""

from collections.abc import Collection, Iterator

from bot.diagnose.evidence import NotChecked
from bot.diagnose.examine import Examined
from bot.diagnose.judges import OF_TRAINING
from bot.diagnose.judges.training.evidence import Trial, trials
from bot.diagnose.judges.training.one_device import compare
from bot.diagnose.judges.training.steps import ComparedStep, Quantity
from bot.model import JudgedTraining, TrainingStep
from bot.run.results import Grid, passing
from bot.run.topology import named
from bot.selection.entries import Entry, ScriptEntry


def all_trials(grid: Grid, entries: Collection[Entry]) -> Iterator[tuple[str, Trial]]:
    scripts = {each.test for each in entries if isinstance(each, ScriptEntry)}
    return ((test, each) for test in grid.defined for each in trials(grid.row(test), test in scripts))


def judged_training(sweep: Examined) -> Iterator[JudgedTraining]:
    """Leaves out a fault that was meant, or was not confirmed."""
    confirmed = {(each.test, each.name) for each in sweep.evidence}
    reported = {test for test, _ in confirmed}
    for test, trial in all_trials(sweep.grid, sweep.entries):
        verdicts = ((each.way, each.judge(trial)) for each in OF_TRAINING)
        judged = {
            way: each is True for way, each in verdicts if each is True or (each and (test, way) in confirmed)
        }
        found = compare(trial)
        steps = found.steps if not found.differing or test in reported else ()
        if judged:
            yield JudgedTraining(
                test=test, topology=named([trial.topology]), judged=judged, steps=tuple(map(_summary, steps))
            )


def unjudged_training(
    grid: Grid, entries: Collection[Entry], reported: Collection[str]
) -> Iterator[NotChecked]:
    """`reported` holds the tests that have a finding."""
    for test, trial in all_trials(grid, entries):
        if test not in reported and (why := compare(trial).why):
            yield NotChecked(
                f"training in {test}",
                f"it was not compared with one device: {why}",
                topologies=(trial.topology,),
            )
    for test in grid.defined:
        row = grid.row(test)
        overruled = tuple(on for on in passing(row) if row[on].is_size_overruled and not on.axes)
        if overruled and any(each.training for each in row.values()):
            why = "it was not compared with one device: its code gives its group or mesh one rank"
            yield NotChecked(f"training in {test}", why, topologies=overruled)


def _summary(step: ComparedStep) -> TrainingStep:
    shares = {each.quantity: _brief(each.share) for each in step.differences}
    several, one = step.norms()
    return TrainingStep(
        step=step.number,
        loss=_brief(step.loss),
        norm=_brief(several),
        norm_on_one=_brief(one),
        gradient=shares.get(Quantity.GRADIENT),
        clipped=shares.get(Quantity.CLIPPED),
        update=shares.get(Quantity.UPDATE),
        agrees=not step.differing,
    )


def _brief(number: float | None) -> float | None:
    """JSON has no infinity."""
    return float(f"{number:.4g}") if number is not None and abs(number) < 1e300 else None
