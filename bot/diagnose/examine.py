"""From a sweep's outcomes to confirmed symptoms."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.analysis.codebase import Codebase
from bot.diagnose.confirm import Rerun, confirm
from bot.diagnose.differences import differences
from bot.diagnose.failures import failures
from bot.diagnose.losses import losses
from bot.diagnose.symptom import Sign, Symptom
from bot.diagnose.unchecked import unchecked, was_checked
from bot.model import Location, Unchecked
from bot.rules.expectation import expects_count
from bot.run.results import Grid
from bot.selection.entries import PytestEntry


@dataclass(frozen=True)
class Examination:
    symptoms: list[Symptom]
    unchecked: list[Unchecked]
    # How many tests the sweep can speak for.
    checked: int


def examine(
    grid: Grid, targets: Sequence[PytestEntry], counts: Sequence[int], head: Codebase, rerun: Rerun
) -> Examination:
    defined = grid.defined
    loud = list(failures(grid, counts))
    failing = {symptom.test for symptom in loud}
    # A passing test that computes its expectation from the count has said that the value depends on it.
    silent = [
        s
        for s in differences(grid, counts)
        if s.test in failing or not any(expects_count(head, at) for at in _testers(s, grid, defined[s.test]))
    ]
    symptoms, doubts = confirm([*loud, *silent, *losses(grid)], grid, rerun)
    shown = {symptom.test for symptom in symptoms if symptom.sign is Sign.FAILURE}
    return Examination(
        symptoms=symptoms,
        unchecked=[*unchecked(grid, targets, counts, failing), *doubts],
        checked=len(shown) + sum(was_checked(grid.row(test)) for test in defined.keys() - failing),
    )


def _testers(symptom: Symptom, grid: Grid, defined: Location) -> set[Location]:
    """The test, and the functions of it that made the call in its ranks."""
    calls = grid.row(symptom.test)[symptom.failing[0]].calls
    joints = (call.joint for call in calls if call.function == symptom.name)
    return {defined, *(joint.tester for joint in joints if joint and joint.tester)}
