"""Chooses what to ask the base commit, where changed code ran on several devices with its values unjudged."""

from collections.abc import Sequence
from dataclasses import replace

from bot.analysis.codebase import BaseCodebase
from bot.diagnose.evidence import Evidence
from bot.diagnose.examine import failing_tests
from bot.diagnose.judges.base_values import mode_for
from bot.diagnose.judges.differences import compared_functions
from bot.diagnose.judges.replication import most_replicated
from bot.diagnose.judges.training.one_device import is_trained
from bot.diagnose.reach import is_beside_training
from bot.rules.changed_code import WatchedFunction
from bot.run.repeats import ALONE
from bot.run.requests import RunPlan, requests_by_test
from bot.run.results import Grid, Row, RunResult, entry_id, passing
from bot.run.topology import Topology, telling
from bot.selection.entries import Entry

MAX_TESTS = 5


def worth_following(
    evidence: Sequence[Evidence], functions: Sequence[WatchedFunction], has_base: bool
) -> list[Evidence]:
    """Of what only the base can make a finding, keeps a few tests."""
    certain = [each for each in evidence if not each.needs_sound_base]
    failing = failing_tests(certain)
    open_ = (each for each in evidence if each.needs_sound_base and each.test not in failing)
    due = [each for each in open_ if has_base and each.may_come_from(functions)]
    # What no run has shown yet must not take the place of what one has.
    unseen = [each for each in due if each.on_base.mode.is_unequal]
    cheap = [each for each in due if each.asks_base_first]
    rest = [each for each in due if each not in unseen and each not in cheap]
    screened = [*dict.fromkeys(each.test for each in cheap)][:MAX_TESTS]
    return certain + rest[:MAX_TESTS] + unseen[:MAX_TESTS] + [each for each in cheap if each.test in screened]


def add_base_results(
    grid: Grid,
    entries: Sequence[Entry],
    functions: Sequence[WatchedFunction],
    known: Sequence[Evidence],
    base: BaseCodebase,
) -> RunPlan[None]:
    """Sets `on_base` in the grid, for one count of each such test and for one device."""
    kept = {each.id: each for each in entries if (old := each.on_base(base)) and old.id == each.id}
    # Other evidence may turn out to be old, and must then not have hidden what is new.
    failing = failing_tests(known)
    tests = (test for test in grid.defined if entry_id(test) in kept and test not in failing)
    reaching = [(test, on) for test in tests if (on := _reaching(grid.row(test), functions))]
    due = [(test, on) for test, on in reaching if _is_unjudged(grid.row(test), on, functions)][:MAX_TESTS]
    # One test is enough to show that weights or their like are no longer sharded.
    replicated = {(test, on): most_replicated(grid.row(test)[on].calls) for test, on in reaching}
    if any(replicated.values()):
        due.append(max(replicated, key=replicated.__getitem__))
    modes = {test: mode_for(grid.row(test)[on]) for test, on in due}
    for mode in dict.fromkeys(modes.values()):
        own = {test: (ALONE, on) for test, on in due if modes[test] is mode}
        results = yield requests_by_test(kept.values(), own, base, mode)
        for test in own:
            for on in passing(row := results.row(test)):
                grid.runs[on].tests[test] = replace(grid.runs[on].tests[test], on_base=row[on])


def _reaching(row: Row, functions: Sequence[WatchedFunction]) -> Topology | None:
    """Gives the count to ask about, if the test runs changed code there."""
    counts = [
        on.devices for on in passing(row) if on.is_plain and on != ALONE and not row[on].count_independent
    ]
    on = Topology(telling(counts)) if counts and ALONE in passing(row) else None
    return on if on and _changes_run(row[on], functions) else None


def _changes_run(result: RunResult, functions: Sequence[WatchedFunction]) -> list[WatchedFunction]:
    points = {each.point for each in result.reached}
    return [each for each in functions if points & {step.point for step in each.steps if step.is_changed}]


def _is_unjudged(row: Row, on: Topology, functions: Sequence[WatchedFunction]) -> bool:
    result = row[on]
    ran = _changes_run(result, functions)
    if result.training:
        if not is_trained(row):
            return True
        ran = [each for each in ran if is_beside_training(each, result)]
    compared = compared_functions({each: row[each] for each in (ALONE, on)})
    is_recorded = result.joint_calls if result.has_varied_calls else result.calls or result.joint_calls
    is_alike = result.has_varied_calls == row[ALONE].has_varied_calls == result.is_varied
    return bool(is_recorded) and is_alike and not all(each.holds(compared) for each in ran)
