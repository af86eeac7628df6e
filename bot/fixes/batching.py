"""Tests independent edits together: those of which no test runs two."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from bot.fixes.case import FixCase
from bot.fixes.edit import Edit


@dataclass(frozen=True)
class EditAttempt:
    edit: Edit
    cases: list[FixCase]
    # The selected tests that run the edited code.
    tests: set[str]


def independent(
    cases: Sequence[FixCase], affected: Callable[[Edit], set[str]], is_careful: bool
) -> list[EditAttempt]:
    """If `is_careful`, an edit that runs at import has its files to itself."""
    attempts: list[EditAttempt] = []
    taken: set[str] = set()
    claimed: set[tuple[str, int]] = set()
    at_import: dict[str, bool] = {}
    for edit, sharing in _next_edits(cases):
        if sharing[0].test in taken:
            continue
        tests, paths = affected(edit) | {each.test for each in sharing}, {each.path for each in edit.splices}
        disturbs = is_careful and any(edit.at_import or at_import[path] for path in paths & at_import.keys())
        if tests.isdisjoint(taken) and claimed.isdisjoint(edit.footprint) and not disturbs:
            attempts.append(EditAttempt(edit, sharing, tests))
            taken |= tests
            claimed |= edit.footprint
            at_import |= dict.fromkeys(paths, edit.at_import)
    return attempts


def _next_edits(cases: Sequence[FixCase]) -> Iterator[tuple[Edit, list[FixCase]]]:
    """Yields each edit that is first in a queue, with all the cases that its run would serve."""

    def key(case: FixCase, edit: Edit) -> Hashable:
        return edit.splices, None if case.has_passed_once else case.first

    waiting = defaultdict(list)
    for case in cases:
        untried = (edit for edit in case.queue if edit.splices not in case.tried)
        for edit in case.queue[:1] if case.has_passed_once else untried:
            waiting[key(case, edit)].append(case)
    for case in cases:
        if sharing := waiting.pop(key(case, case.queue[0]), None):
            yield case.queue[0], sharing
