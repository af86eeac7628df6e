"""Tries edits, the likeliest first: at one count, and only if the test passes there at all of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from bot.fixes.batching import EditAttempt, independent
from bot.fixes.case import FixCase, PartialFix, Solution
from bot.fixes.edit import Edit
from bot.fixes.follow_ups import context_after, follow_ups, got_further
from bot.fixes.trial import EditRun, EditRunner
from bot.model import Kind, Status
from bot.run.topology import device_counts, named

# A run at all counts costs about as much as this many at one, so an edit waits that long for others.
MAX_WAIT = 3


def search(cases: Sequence[FixCase], runner: EditRunner, affected: Callable[[Edit], set[str]]) -> None:
    """Leaves a solution or a partial fix in each case for which it finds one in time."""
    by_test = defaultdict(list)
    for case in cases:
        by_test[case.test].append(case)
    waited, is_careful = 0, False
    while runner.has_time and (unsolved := [each for each in cases if each.is_open]):
        due = independent([each for each in unsolved if each.has_passed_once], affected, is_careful)
        # What is due may mend every test that runs it.
        served = {test for attempt in due for test in attempt.tests}
        others = [each for each in unsolved if not each.has_passed_once and each.test not in served]
        is_full = bool(due) and (not others or waited >= MAX_WAIT)
        attempts = due if is_full else independent(others, affected, is_careful)
        waited = 0 if is_full else waited + bool(due)
        edits = [attempt.edit for attempt in attempts]
        if is_full:
            run = runner.fully(edits, served)
        else:
            run = runner.once(edits, {p.test: p.first for each in attempts for p in each.cases})
        if not is_careful and edits[1:] and any(edit.at_import for edit in edits) and run.lost_a_file:
            # One of them has stopped all tests of its file, which says nothing about the others.
            is_careful = True
            continue
        for attempt in attempts:
            if is_full:
                _judge_fully(attempt, run, (p for test in attempt.tests for p in by_test[test]))
            else:
                for case in attempt.cases:
                    _judge_once(case, attempt.edit, run)


def _judge_once(case: FixCase, edit: Edit, run: EditRun) -> None:
    result = run.result(case.test, case.first)
    if result.status is Status.NOT_RUN and run.is_cut_short:
        return
    if result.status is Status.PASSED:
        case.record(edit, True, edit.smaller())
    elif result.status is Status.NEEDS_GPU and not case.context.passing:
        # It now gets as far as it does on one device.
        case.solution = Solution(edit)
    elif result.failure and case.context.kind is Kind.INDIVISIBLE and not case.is_shrinking:
        later = context_after(case.context, edit, result.failure)
        more = list(follow_ups(case.context, edit, later))
        # The sizes that look like this one's partners may all be due, and take one run together.
        partners = [each for each in case.queue if more and each.splices > edit.splices][:1]
        case.record(edit, False, [*partners, *more])
        if got_further(case.context, later):
            case.follow(PartialFix(edit, f"the test then fails at {later.trail[-1]}"))
    else:
        case.record(edit, False, ())


def _judge_fully(attempt: EditAttempt, run: EditRun, reached: Iterable[FixCase]) -> None:
    edit, own = attempt.edit, set(attempt.cases)
    harm = run.harm(attempt.tests, attempt.cases[0].context.counts)
    # The edit may also mend tests for which it was never a candidate.
    for case in (each for each in reached if each.solution is None and each.required):
        if edit not in case.queue and (case.context.takes_any_size or not case.context.allows(edit.places)):
            # Another test's size may be this one's too, and would hide the library's fault.
            continue
        failing = run.fails_on(case.test, case.required)
        flaw = f"the test still fails on {named(failing)}" if failing else harm and f"it {harm}"
        if not flaw and not all(map(run.is_rid_of, case.evidence)):
            flaw = "the fault is still there"
        if not flaw and not run.is_cut_short:
            case.solution = Solution(edit, device_counts(case.required))
        elif flaw and case in own:
            case.reject(edit, flaw)
