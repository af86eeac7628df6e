"""Tries edits, the likeliest first: at one count, and only if the test passes there at all of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from bot.diagnose.failures import kind_of
from bot.diagnose.indivisible import read_failure
from bot.diagnose.symptom import Sign
from bot.mend.edit import Edit
from bot.mend.edits import candidates
from bot.mend.problem import Lead, Problem, Remedy
from bot.mend.trial import Bench, Trial
from bot.model import Kind, Location, Status, on_devices
from bot.rules.spans import def_around
from bot.sweep.results import Failure, file_of

MAX_STEPS = 6
# How many edits are tried on top of one that has led to another failure.
MAX_SEQUELS = 2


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
                    _judge_once(problem, attempt.edit, trial, out_of_time=bench.seconds <= 0)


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
        if not tests & taken and not any(edit.overlaps(each.edit) for each in attempts):
            attempts.append(Attempt(edit, sharing, tests))
            taken |= tests
    return attempts


def _judge_once(problem: Problem, edit: Edit, trial: Trial, out_of_time: bool) -> None:
    result = trial.result(problem.test, problem.first_count)
    if result.status is Status.NOT_RUN and out_of_time:
        return
    if result.status is Status.PASSED:
        problem.record(edit, True, edit.smaller())
    elif result.status is Status.NEEDS_GPU and not problem.fault.passing:
        # It now gets as far as it does on one device.
        problem.remedy = Remedy(edit)
    else:
        is_loud = problem.symptoms[0].sign is Sign.FAILURE
        problem.record(
            edit, False, _sequels(problem, edit, result.failure) if result.failure and is_loud else ()
        )


def _sequels(problem: Problem, edit: Edit, failure: Failure) -> Iterator[Edit]:
    """An edit that moves the failure on has found a cause, though not the only one."""
    fault, count = problem.fault, problem.first_count
    trail = tuple(
        Location(path=at.path, line=fault.code.project.source(at.path).original_line(edit.splices, at.line))
        for at in failure.frames
    )
    kind, reading = kind_of(failure, count), read_failure(failure, count)
    size, is_later = reading.size if reading else None, _is_later(problem, trail)
    if is_later and failure.type == "AssertionError" and kind is Kind.FAILS_AT_SCALE is not fault.kind:
        problem.lead = problem.lead or Lead(edit, f"leaves the expectation at {trail[-1]} to be changed")
    if kind is not fault.kind or not (is_later or (trail == fault.trail and size != fault.size)):
        return
    # An edit that has only multiplied the size has not mended it.
    if not is_later and not (size and fault.size and size % fault.size):
        return
    later = replace(fault, size=size, trail=trail, detail=reading.text if reading else fault.detail)
    more = (
        each for each in candidates(later) if not each.overlaps(edit) and not each.splices <= edit.splices
    )
    for other in list(more)[:MAX_SEQUELS]:
        if len(steps := tuple(dict.fromkeys(edit.steps + other.steps))) <= MAX_STEPS:
            yield replace(edit, steps=steps)


def _is_later(problem: Problem, trail: Sequence[Location]) -> bool:
    """Whether the test got further, going by the first frame in which two tracebacks differ."""
    for old, new in zip(problem.fault.trail, trail, strict=False):
        if old != new:
            tree = problem.fault.code.project.source(old.path).tree
            same = old.path == new.path and def_around(tree, old.line) is def_around(tree, new.line)
            return same and new.line > old.line
    # The call has returned, and the assertion around it has failed.
    return 0 < len(trail) < len(problem.fault.trail) and trail[-1].path == file_of(problem.test)


def _judge_fully(attempt: Attempt, trial: Trial, unsolved: Sequence[Problem]) -> None:
    edit, counts = attempt.edit, attempt.problems[0].fault.counts
    harm = trial.harm(attempt.tests, counts)
    is_whole = not trial.is_cut_short(attempt.tests)
    for problem in (each for each in unsolved if each.test in attempt.tests):
        statuses = {count: trial.result(problem.test, count).status for count in problem.owed}
        failing = [n for n, status in statuses.items() if status not in (Status.PASSED, Status.NOT_RUN)]
        is_cured = trial.passes(problem.test, problem.owed) and all(map(trial.is_rid_of, problem.symptoms))
        if is_cured and is_whole and not harm:
            problem.remedy = Remedy(edit, problem.owed)
        elif problem not in attempt.problems:
            continue
        elif failing:
            problem.reject(edit, f"leaves the test failing on {on_devices(failing)}")
        elif harm or is_whole or trial.silent:
            problem.reject(edit, harm or "does not mend it")
        else:
            problem.remedy = Remedy(edit)
