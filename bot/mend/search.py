"""Tries edits, the likeliest first: at one count, and only if the test passes there at all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bot.mend.edit import Edit
from bot.mend.problem import Lead, Problem, Remedy
from bot.mend.sequels import aftermath, got_further, sequels
from bot.mend.trial import Bench, Trial
from bot.model import Kind, Status, on_devices


@dataclass(frozen=True)
class Attempt:
    edit: Edit
    problems: list[Problem]
    # The selected tests that run the edited code.
    tests: set[str]


def search(problems: Sequence[Problem], bench: Bench, users: Callable[[Edit], set[str]]) -> None:
    """Leaves a remedy or a lead in each problem for which it finds one in time."""
    while bench.seconds > 0 and (unsolved := [each for each in problems if each.is_open]):
        survivors = [each for each in unsolved if each.has_survivor]
        attempts = _independent(survivors or unsolved, users)
        edits = [attempt.edit for attempt in attempts]
        if survivors:
            trial = bench.fully(edits, {test for attempt in attempts for test in attempt.tests})
            for attempt in attempts:
                _judge_fully(attempt, trial, [each for each in problems if each.remedy is None])
        else:
            trial = bench.once(
                edits, {p.test: p.first_count for attempt in attempts for p in attempt.problems}
            )
            for attempt in attempts:
                for problem in attempt.problems:
                    _judge_once(problem, attempt.edit, trial)


def _independent(problems: Sequence[Problem], users: Callable[[Edit], set[str]]) -> list[Attempt]:
    """Edits that no test runs two of can share a run."""
    attempts: list[Attempt] = []
    taken: set[str] = set()
    for problem in (each for each in problems if each.test not in taken):
        edit = problem.queue[0]
        if problem.has_survivor:
            sharing = [each for each in problems if each.queue[0].splices == edit.splices]
        else:
            sharing = [
                each for each in problems if each.wants(edit) and each.first_count == problem.first_count
            ]
        tests = users(edit) | {each.test for each in sharing}
        if not tests & taken and not any(edit.may_disturb(each.edit) for each in attempts):
            attempts.append(Attempt(edit, sharing, tests))
            taken |= tests
    return attempts


def _judge_once(problem: Problem, edit: Edit, trial: Trial) -> None:
    result = trial.result(problem.test, problem.first_count)
    if result.status is Status.NOT_RUN and trial.is_cut_short:
        return
    if result.status is Status.PASSED:
        problem.record(edit, True, edit.smaller())
    elif result.status is Status.NEEDS_GPU and not problem.fault.passing:
        # It now gets as far as it does on one device.
        problem.remedy = Remedy(edit)
    elif result.failure and problem.fault.kind is Kind.INDIVISIBLE and not problem.is_shrinking:
        later = aftermath(problem.fault, edit, result.failure, problem.first_count)
        more = list(sequels(problem.fault, edit, later))
        # The sizes that look like this one's partners may all be due, and take one run together.
        partners = [each for each in problem.queue if more and each.splices > edit.splices][:1]
        problem.record(edit, False, [*partners, *more])
        if got_further(problem.fault, later):
            problem.follow(Lead(edit, f"the test then fails at {later.trail[-1]}"))
    else:
        problem.record(edit, False, ())


def _judge_fully(attempt: Attempt, trial: Trial, unsolved: Sequence[Problem]) -> None:
    edit = attempt.edit
    harm = trial.harm(attempt.tests, attempt.problems[0].fault.counts)
    # The edit may also mend tests for which it was never a candidate.
    for problem in (each for each in unsolved if each.test in attempt.tests and each.owed):
        failing = trial.fails_at(problem.test, problem.owed)
        flaw = f"the test still fails on {on_devices(failing)}" if failing else harm and f"it {harm}"
        if not flaw and not all(map(trial.is_rid_of, problem.symptoms)):
            flaw = "the fault is still there"
        if not flaw and not trial.is_cut_short:
            problem.remedy = Remedy(edit, problem.owed)
        elif flaw and problem in attempt.problems:
            problem.reject(edit, flaw)
