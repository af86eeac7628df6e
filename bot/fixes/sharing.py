"""Edits that no test runs two of can share a run."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from bot.fixes.edit import Edit
from bot.fixes.problem import Problem


@dataclass(frozen=True)
class Attempt:
    edit: Edit
    problems: list[Problem]
    # The selected tests that run the edited code.
    tests: set[str]


def independent(problems: Sequence[Problem], users: Callable[[Edit], set[str]], wary: bool) -> list[Attempt]:
    """If `wary`, an edit that runs at import has its files to itself."""
    attempts: list[Attempt] = []
    taken: set[str] = set()
    claimed: set[tuple[str, int]] = set()
    at_import: dict[str, bool] = {}
    for edit, sharing in _next_edits(problems):
        if sharing[0].test in taken:
            continue
        tests, paths = users(edit) | {each.test for each in sharing}, {each.path for each in edit.splices}
        disturbs = wary and any(edit.at_import or at_import[path] for path in paths & at_import.keys())
        if tests.isdisjoint(taken) and claimed.isdisjoint(edit.footprint) and not disturbs:
            attempts.append(Attempt(edit, sharing, tests))
            taken |= tests
            claimed |= edit.footprint
            at_import |= dict.fromkeys(paths, edit.at_import)
    return attempts


def _next_edits(problems: Sequence[Problem]) -> Iterator[tuple[Edit, list[Problem]]]:
    """Each edit that is first in a queue, with that problem and the others that its run would serve."""

    def key(problem: Problem, edit: Edit) -> Hashable:
        return edit.splices, None if problem.has_survivor else problem.first_count

    waiting = defaultdict(list)
    for problem in problems:
        untried = (edit for edit in problem.queue if edit.splices not in problem.tried)
        for edit in problem.queue[:1] if problem.has_survivor else untried:
            waiting[key(problem, edit)].append(problem)
    for problem in problems:
        if sharing := waiting.pop(key(problem, problem.queue[0]), None):
            yield problem.queue[0], sharing
