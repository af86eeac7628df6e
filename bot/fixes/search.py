"""Tries edits, the likeliest first: at one count, and only if the test passes there at all of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from bot.fixes.edit import Edit
from bot.fixes.problem import Lead, Problem, Remedy
from bot.fixes.sequels import aftermath, got_further, sequels
from bot.fixes.sharing import Attempt, independent
from bot.fixes.trial import Bench, Trial
from bot.model import Kind, Status, on_devices

# A run at all counts costs about as much as this many at one, so an edit waits that long for company.
PATIENCE = 3


def search(problems: Sequence[Problem], bench: Bench, users: Callable[[Edit], set[str]]) -> None:
    """Leaves a remedy or a lead in each problem for which it finds one in time."""
    by_test = defaultdict(list)
    for problem in problems:
        by_test[problem.test].append(problem)
    waited, wary = 0, False
    while bench.seconds > 0 and (unsolved := [each for each in problems if each.is_open]):
        due = independent([each for each in unsolved if each.has_survivor], users, wary)
        # What is due may mend every test that runs it.
        served = {test for attempt in due for test in attempt.tests}
        others = [each for each in unsolved if not each.has_survivor and each.test not in served]
        is_full = bool(due) and (not others or waited >= PATIENCE)
        attempts = due if is_full else independent(others, users, wary)
        waited = 0 if is_full else waited + bool(due)
        edits = [attempt.edit for attempt in attempts]
        if is_full:
            trial = bench.fully(edits, served)
        else:
            trial = bench.once(edits, {p.test: p.first_count for each in attempts for p in each.problems})
        if not wary and edits[1:] and any(edit.at_import for edit in edits) and trial.lost_a_file:
            # One of them has stopped all tests of its file, which says nothing about the others.
            wary = True
            continue
        for attempt in attempts:
            if is_full:
                _judge_fully(attempt, trial, (p for test in attempt.tests for p in by_test[test]))
            else:
                for problem in attempt.problems:
                    _judge_once(problem, attempt.edit, trial)


def _judge_once(problem: Problem, edit: Edit, trial: Trial) -> None:
    result = trial.result(problem.test, problem.first_count)
    if result.status is Status.NOT_RUN and trial.is_cut_short:
        return
    if result.status is Status.PASSED:
        problem.record(edit, True, edit.smaller())
    elif result.status is Status.NEEDS_GPU and not problem.context.passing:
        # It now gets as far as it does on one device.
        problem.remedy = Remedy(edit)
    elif result.failure and problem.context.kind is Kind.INDIVISIBLE and not problem.is_shrinking:
        later = aftermath(problem.context, edit, result.failure, problem.first_count)
        more = list(sequels(problem.context, edit, later))
        # The sizes that look like this one's partners may all be due, and take one run together.
        partners = [each for each in problem.queue if more and each.splices > edit.splices][:1]
        problem.record(edit, False, [*partners, *more])
        if got_further(problem.context, later):
            problem.follow(Lead(edit, f"the test then fails at {later.trail[-1]}"))
    else:
        problem.record(edit, False, ())


def _judge_fully(attempt: Attempt, trial: Trial, reached: Iterable[Problem]) -> None:
    edit, own = attempt.edit, set(attempt.problems)
    harm = trial.harm(attempt.tests, attempt.problems[0].context.counts)
    # The edit may also mend tests for which it was never a candidate.
    for problem in (each for each in reached if each.remedy is None and each.owed):
        if problem.context.takes_any_size and edit not in problem.queue:
            # Another test's size may be this one's too, and would hide the library's fault.
            continue
        failing = trial.fails_at(problem.test, problem.owed)
        flaw = f"the test still fails on {on_devices(failing)}" if failing else harm and f"it {harm}"
        if not flaw and not all(map(trial.is_rid_of, problem.symptoms)):
            flaw = "the fault is still there"
        if not flaw and not trial.is_cut_short:
            problem.remedy = Remedy(edit, problem.owed)
        elif flaw and problem in own:
            problem.reject(edit, flaw)
