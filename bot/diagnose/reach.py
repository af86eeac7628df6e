"""What a review must reach: the changed functions, and the tests whose not running leaves a gap."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_scope
from bot.analysis.projects import Projects
from bot.analysis.syntax import span
from bot.diagnose.evidence import NotChecked
from bot.model import Location
from bot.policy import Policy
from bot.probe.names import is_test_code
from bot.rules.changed_code import WatchedFunction, watched_functions
from bot.rules.dependence import Dependence, Need, Scope, Use
from bot.run.requests import Watched
from bot.run.results import Grid, Row, RunResult, entry_id, family, passing
from bot.selection.change import Change


def functions_to_watch(change: Change, policy: Policy) -> list[WatchedFunction]:
    """With no base, all functions of the named files count as changed."""
    projects = change.head.shared(Projects, *policy.pytest_args)
    scope = {
        path: lines
        for path, lines in edited_lines(change).items()
        if policy.covers(path) and not is_test_code(path) and not projects.is_test_file(path)
    }
    return watched_functions(change.head, change.base, scope)


def points_of(functions: Iterable[WatchedFunction]) -> Watched:
    return {each.start: [step.point for step in each.steps] for each in functions}


def is_beside_training(function: WatchedFunction, result: RunResult) -> bool:
    """Whether it returns a result that the first update did without, as an evaluation does."""
    ran = {each.point for each in result.reached} & {step.point for step in function.steps}
    return function.has_result and bool(ran) and ran <= {*result.reached_late}


def is_edited(change: Change, place: Location) -> bool:
    """Whether the change touches the function that is defined there."""
    lines = edited_lines(change).get(place.path, ())
    function = change.head.function_at(place) if lines else None
    return lines is None or (function is not None and any(line in lines for line in span(function)))


def edited_lines(change: Change) -> Mapping[str, Collection[int] | None]:
    """Gives them by file, where None stands for a whole file."""
    if change.base:
        return change.base.shared(_changed_lines)
    return dict.fromkeys(change.named or ())


def _changed_lines(base: BaseCodebase) -> Mapping[str, Collection[int] | None]:
    return changed_scope(base.diff)


def with_gaps(items: Iterable[NotChecked], grid: Grid, change: Change) -> Iterator[NotChecked]:
    """Makes a gap of a test that is about the change and the topology, and passed on one device at most."""
    defined, entries = grid.defined, {entry.path: entry for entry in change.selection.entries}
    several = (test for test in defined if any(each.devices > 1 for each in passing(grid.row(test))))
    # One case of a test may be for one rank, and another for several.
    on_several = {family(test) for test in several}
    for item in items:
        place, entry = defined.get(item.what), entries.get(entry_id(item.what))
        row = grid.row(item.what) if place and not item.gap else {}
        if place and entry and row and all(each.devices == 1 for each in passing(row)):
            is_broken = not passing(row) and any(each.status.is_failure for each in row.values())
            is_named = change.named is not None and not entry.distance
            is_due = is_named or is_edited(change, place)
            # A package's `__init__.py` puts a test further from the change than it is.
            is_due |= is_broken and (entry.distance <= 1 or any(is_edited(change, at) for at in _ran(row)))
            is_due &= not (passing(row) and family(item.what) in on_several)
            is_gap = (not on_several and bool(passing(row))) or (
                is_due and _depends_on_topology(change.head, place, row)
            )
            item = replace(item, gap=is_gap)
        yield item


def _depends_on_topology(head: Codebase, test: Location, row: Row) -> bool:
    """A test that spawns its ranks does not call their function, so the test code that ran counts too."""
    own = {test, *(at for at in _ran(row) if is_test_code(at.path) and not at.path.endswith("conftest.py"))}
    has_ranks = any(size > 1 for each in row.values() for size in each.ranks)
    return has_ranks or any(use_at(head, at).need for at in own)


def _ran(row: Row) -> set[Location]:
    """Gives a line of each function that ran. Of a rank with no group yet, only its error tells."""
    return {at for each in row.values() for at in (*each.ran, *(each.failure.frames if each.failure else ()))}


def use_at(head: Codebase, place: Location) -> Use:
    """Tells how the function that is defined there depends on the topology."""
    function = head.function_at(place)
    return head.shared(Dependence).of_function(Scope(place.path, function)) if function else Use(Need.NOTHING)


def reached_functions(
    functions: Sequence[WatchedFunction], grid: Grid, change: Change
) -> Sequence[WatchedFunction]:
    """Naming tests asks about the code that they run, and not about the rest of the branch's change."""
    if change.named is None:
        return functions
    points = {each.point for result in grid.results for each in result.reached}
    return [
        each
        for each in functions
        if each.location.path in change.named or any(step.point in points for step in each.steps)
    ]
