"""Decides whether the change brought each piece of evidence in, by looking for it on the base commit."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product

from bot.analysis.codebase import BaseCodebase
from bot.diagnose.evidence import Evidence, NotChecked, Rerun, requests_to_rerun
from bot.diagnose.judges import JUDGES
from bot.model import Level, Status
from bot.probe.names import is_test_code
from bot.run.collector import OUT_OF_TIME
from bot.run.requests import Mode, RunPlan
from bot.run.results import Grid, passing


def screen_by_base(
    evidence: Sequence[Evidence], base: BaseCodebase
) -> RunPlan[tuple[list[Evidence], list[NotChecked]]]:
    """Drops those with `asks_base_first` that are no regression, with a gap where the base had no time."""
    asked, grids = yield from _compare([each for each in evidence if each.asks_base_first], base)
    why = f"it differs, and the base could not be asked ({OUT_OF_TIME})"
    unanswered = {
        each.test: NotChecked(each.test, why, gap=True, topologies=each.failing)
        for each in asked
        if any(result.why == OUT_OF_TIME for result in grids[each.on_base.mode].row(each.test).values())
    }
    kept = [
        *(each for each in evidence if not each.asks_base_first),
        *(each for each in asked if each.is_regression),
    ]
    return kept, [*unanswered.values()]


def compare_with_base(evidence: Sequence[Evidence], base: BaseCodebase) -> RunPlan[list[Evidence]]:
    """Sets `is_regression` and `introduced`, which stays None where the base could not be run."""
    found, _ = yield from _compare(evidence, base)
    return [each for each in found if each.is_regression or not each.needs_sound_base]


def _compare(
    evidence: Sequence[Evidence], base: BaseCodebase
) -> RunPlan[tuple[list[Evidence], dict[Mode, Grid]]]:
    # The same evidence, under the names that the base has for its tests.
    renamed = {
        each: replace(each, entry=entry, test=entry.id + each.test.removeprefix(each.entry.id))
        for each in evidence
        if (entry := each.entry.on_base(base))
    }
    grids: dict[Mode, Grid] = defaultdict(Grid)
    for mode in dict.fromkeys(each.on_base.mode for each in renamed.values()):
        due = ((each, each.on_base) for each in renamed.values() if each.on_base.mode is mode)
        grids[mode] = yield requests_to_rerun(due, base)
    shown: set[Evidence] = set()
    for judge, mode in product(JUDGES, grids):
        if alike := [each for each in renamed.values() if type(each) is judge and each.on_base.mode is mode]:
            shown.update(judge.shown_by(alike, grids[mode]))
    # A base that fails where the head passes, too, may only be one that cannot be built here.
    built = [each for each in shown if each.entry.is_built and each.entry.base_is_separate]
    controls = [(each, Rerun(Mode.PLAIN, each.passing[:1])) for each in built if each.passing]
    control = (yield requests_to_rerun(controls, base)) if controls else Grid()

    def introduced(new: Evidence) -> bool | None:
        grid, old = grids[new.on_base.mode], renamed.get(new)
        if new.predates(base, grid):
            return False
        if old is None:
            return True
        if old in shown and replace(new, test=old.test).is_at_same_place(base, grid):
            has_built = passing(control.row(old.test) or control.row(old.entry.id))
            return False if has_built or not old.entry.is_built else None
        is_unknown = any(result.status is Status.NOT_RUN for result in grid.row(old.test).values())
        return None if is_unknown else True

    def compared(new: Evidence) -> Evidence:
        old, is_new = renamed.get(new), introduced(new)
        is_sound = bool(is_new and old and old.is_absent_from(grids[new.on_base.mode]))
        return replace(new, introduced=is_new, is_regression=is_sound and not new.entry.label)

    found = _with_old_faults(list(map(compared, evidence)))
    # Where the level rests on it, the edit to a test must not be what brought it in.
    old_tests = with_old_tests(base)
    for at, (new, old) in enumerate(zip(found, map(renamed.get, evidence), strict=True)):
        if (
            old
            and new.is_regression
            and old_tests.diff
            and (new.pinned or new.level_if_new is not Level.ERROR)
        ):
            is_shown = False
            if len(old_tests.diff) < len(base.diff):
                grid = yield requests_to_rerun([(old, old.on_base)], old_tests)
                is_shown = any(old.shown_by([old], grid))
            found[at] = replace(new, is_regression=is_shown)
    return found, grids


def _with_old_faults(evidence: Sequence[Evidence]) -> list[Evidence]:
    """A new test brings nothing in if it measures the very same as a test does that the base fails too."""

    def measured(each: Evidence) -> Hashable:
        return each.location, each.detail, *(at for at in each.trail if not is_test_code(at.path))

    old = {measured(each) for each in evidence if each.detail and each.introduced is False}
    return [
        replace(each, introduced=False) if measured(each) in old and not each.is_regression else each
        for each in evidence
    ]


def with_old_tests(base: BaseCodebase) -> BaseCodebase:
    """Gives the change without its edits to test code."""
    return BaseCodebase(base.head, base.commit, [file for file in base.diff if is_test_code(file.path)])


def with_old_library(base: BaseCodebase) -> BaseCodebase:
    """Gives only the change's edits to test code."""
    return BaseCodebase(base.head, base.commit, [file for file in base.diff if not is_test_code(file.path)])
