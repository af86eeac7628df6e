"""Keeps only the evidence that shows again in new processes."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import count

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Evidence, NotChecked, Rerun, requests_to_rerun
from bot.diagnose.judges import JUDGES
from bot.diagnose.timing import is_about_time
from bot.model import Kind, Status
from bot.run.requests import RunPlan
from bot.run.results import Grid, entry_id, not_run, passing
from bot.run.topology import named

_Outcomes = dict[Evidence, Evidence | NotChecked | None]
_TIMED = "an assertion about elapsed time fails, which the load of the machine may explain"


def confirm(
    evidence: Sequence[Evidence], first: Grid, commit: Codebase, earlier: Sequence[Evidence] = ()
) -> RunPlan[tuple[list[Evidence], list[NotChecked]]]:
    """Gives the evidence that every rerun confirmed, and the reasons to doubt the rest.

    `earlier` was confirmed beside the sweep.
    """
    known = {_identity(each) for each in earlier if each.can_be_confirmed_under_load}
    timed = [each for each in evidence if each.failure and is_about_time(each.failure, commit)]
    due = [each for each in evidence if _identity(each) not in known and each not in timed]
    outcomes, not_passed = yield from _rerun(due, first, commit)
    outcomes |= {each: NotChecked(each.test, _TIMED, gap=True, topologies=each.failing) for each in timed}
    # A test that did not pass alone may need what another test of its file leaves behind.
    again = {replace(each, beside=others): each for each in not_passed if (others := _others(each, first))}
    cleared = (each for each in due if isinstance(outcomes[each], NotChecked) and each not in not_passed)
    again |= {other: each for each in cleared if (other := each.elsewhere(first))}
    outcomes |= {
        again[each]: after for each, after in (yield from _rerun([*again], first, commit))[0].items()
    }
    standing = [after for each in evidence if isinstance(after := outcomes.get(each, each), Evidence)]
    # A test that is reported for one failure is not also called flaky for another.
    reported = {each.test for each in standing if each.failure}
    doubts = ((each, after) for each, after in outcomes.items() if isinstance(after, NotChecked))
    return standing, [
        doubt for each, doubt in doubts if doubt.gap or not (each.failure and each.test in reported)
    ]


def _rerun(
    evidence: Sequence[Evidence], first: Grid, commit: Codebase
) -> RunPlan[tuple[_Outcomes, list[Evidence]]]:
    """Gives what becomes of each, and those that are in doubt after a rerun which did not pass."""
    outcomes: _Outcomes = {each: each for each in evidence}
    not_passed = []
    for judge in JUDGES:
        for round_ in count():
            own = (
                (old, each)
                for old, each in outcomes.items()
                if isinstance(each, Evidence) and type(each) is judge
            )
            due = [(old, each, rerun) for old, each in own for rerun in each.confirmations[round_:][:1]]
            if not due:
                break
            together, grids = defaultdict(list), {}
            for _, each, rerun in due:
                together[_process(each, rerun)].append((each, rerun))
            for key, reruns in together.items():
                grids[key] = yield requests_to_rerun(reruns, commit)
            for old, each, rerun in due:
                again = grids[_process(each, rerun)]
                outcomes[old] = after = _unfinished(each, rerun, again) or each.after(rerun, first, again)
                if isinstance(after, NotChecked) and rerun.topologies[-1] not in passing(
                    again.row(each.test)
                ):
                    not_passed.append(old)
    return outcomes, not_passed


def _process(evidence: Evidence, rerun: Rerun) -> Hashable:
    """Reruns share processes. But a hang that no pass stands against may be of an earlier test's making."""
    is_alone = evidence.kind is Kind.HANG and not evidence.passing and not evidence.entry.is_built
    return rerun.way, evidence.test * is_alone


def _identity(evidence: Evidence) -> object:
    return type(evidence), evidence.test, evidence.kind, evidence.name, evidence.trail


def _others(evidence: Evidence, first: Grid) -> tuple[str, ...]:
    """Names the tests of its file that shared its process and did not fail. One that we varied had none."""
    results, entry = first.runs[evidence.failing[0]].tests, evidence.entry
    own = results.get(evidence.test)
    if not own or own.is_varied or entry.is_built or not evidence.failing[0].is_plain:
        return ()
    return tuple(
        test.removeprefix(entry.id)
        for test, each in results.items()
        if entry_id(test) == entry.id and test != evidence.test
        if each.launch == own.launch and not (each.status.is_failure or each.is_varied)
    )


def _unfinished(evidence: Evidence, rerun: Rerun, again: Grid) -> NotChecked | None:
    row = again.row(evidence.test)
    last = row.get(rerun.topologies[-1]) or not_run("the rerun has no test with this id")
    lacking = [each for each in row.values() if each.status is Status.NOT_RUN]
    for result in lacking + [last] * (last.status is not Status.PASSED and not last.status.is_failure):
        why = f"it differs on {named(evidence.failing)}, but that could not be confirmed"
        why = "its ranks could not be given unequal data" if rerun.mode.is_unequal else why
        return NotChecked(evidence.test, f"{why}: {result.why}", gap=True)
    return None
