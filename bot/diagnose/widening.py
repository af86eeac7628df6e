"""Runs a JAX test again with all devices on a mesh axis that it keeps smaller.

Its arrays keep their global shapes, so its results must stay what they were.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import nodes_of
from bot.diagnose.evidence import Evidence
from bot.diagnose.judges.differences import changes
from bot.diagnose.own_size import holds_on_any_mesh, is_refused
from bot.diagnose.reach import edited_lines, points_of
from bot.diagnose.variation_choice import TESTS_PER_POINT, defines_test
from bot.diagnose.variations import excused
from bot.model import Level, Status
from bot.probe.names import is_test_code, words
from bot.probe.protocol import Point
from bot.probe.ranks.resizing import is_size
from bot.rules.changed_code import WatchedFunction
from bot.run.requests import Mode, RunPlan, requests_by_test
from bot.run.results import Grid, Row, RunResult, entry_id, passing
from bot.run.topology import Topology, telling
from bot.selection.change import Change
from bot.selection.entries import ScriptEntry

# A statement that names no axis of a mesh with more than this gives no hint which of them matter.
MAX_AXES = 3


def widen_meshes(
    grid: Grid, change: Change, counts: Sequence[int], functions: Sequence[WatchedFunction]
) -> RunPlan[None]:
    """Changes the grid in place."""
    entries = {each.id: each for each in change.selection.entries if not isinstance(each, ScriptEntry)}
    rows = {test: grid.row(test) for test in grid.defined if entry_id(test) in entries}
    narrow = _narrow_axes(rows, telling(counts))
    due = {test: found for test, axes in narrow if (found := _layouts(rows[test], axes, counts))}
    if not due:
        return
    requests = requests_by_test(entries.values(), due, change.head, Mode.RECORDED)
    watched = points_of(functions)
    widened = yield [replace(each, watched=watched) for each in requests]
    base = change.base
    # A test that the change has edited may have been for any mesh before.
    kept = entries.keys() - {file.path for file in base.diff} if base else ()
    unsound = {
        test: [passing(rows[test])[0], *found]
        for test in due
        if (entry_id(test) in kept or (base and defines_test(base, test)))
        and (found := [on for on, new in widened.row(test).items() if _is_unsound(rows[test], on, new)])
    }
    requests = requests_by_test(entries.values(), unsound, base, Mode.RECORDED) if base else []
    on_base = (yield requests) if requests else Grid()
    for test in due:
        for on, new in widened.row(test).items():
            has_axis = any(on.axes[0] in each.axes for each in new.reached)
            # The axis may be one of `pmap` or `vmap`, which no mesh sizes.
            if has_axis or new.status.is_failure:
                old = on_base.row(test)
                has_passed = on in passing(old) or _has_sibling(new, on, widened)
                is_stale = new.is_size_overruled and (not has_passed or _reads_a_size(change, on))
                old = old if entry_id(test) in kept else {}
                judged = _judged(rows[test], on, new, old, change.head, is_stale)
                grid.put(test, on, replace(judged, is_varied=True))


def on_widened_mesh(evidence: Evidence, grid: Grid) -> Evidence:
    """Says what was done. Only the base commit can show that the test is meant to hold there."""
    on = evidence.example
    row = grid.row(evidence.test) if on.axes else {}
    if not row or row[on].ranks or isinstance(evidence.entry, ScriptEntry):
        return evidence
    return replace(
        evidence,
        hints=(
            *evidence.hints,
            f"The test's mesh has {_as_written(row, on)}; that axis was given all devices.",
        ),
        level_if_new=Level.WARNING,
        level_if_regression=Level.WARNING if row[on].is_size_overruled else Level.ERROR,
    )


def _narrow_axes(rows: Mapping[str, Row], enough: int) -> Iterator[tuple[str, list[str]]]:
    """Gives for each test the axes that changed code has not had with enough devices, in any test."""
    seen: dict[str, set[tuple[Point, str]]] = defaultdict(set)
    wide = set()
    for test, row in rows.items():
        for reached in (each for on in passing(row) for each in row[on].reached if not each.ranks):
            wide |= {(reached.point, name) for name, size in reached.axes if size >= enough}
            if len(reached.axes) <= MAX_AXES:
                seen[test] |= {(reached.point, name) for name in reached.axis_names}
    taken = Counter[tuple[Point, str]]()
    for test, own in seen.items():
        narrow = [each for each in own - wide if taken[each] < TESTS_PER_POINT]
        taken.update(narrow)
        yield test, sorted({name for _, name in narrow})[:MAX_AXES]


def _layouts(row: Row, axes: Sequence[str], counts: Sequence[int]) -> list[Topology]:
    """Two devices divide the most sizes, and four show the most faults."""
    several = [on.devices for on in passing(row) if on.is_plain and on.devices in counts and on.devices > 1]
    sizes = sorted({several[0], telling(several)}) if several else []
    return [
        Topology(size, axes=((name, size),)) for name in axes for size in sizes if size > _own_size(row, name)
    ]


def _own_size(row: Row, axis: str) -> int:
    reached = (each for on, result in row.items() if not on.axes for each in result.reached)
    return max((size for each in reached for name, size in each.axes if name == axis), default=1)


def _is_unsound(own: Row, on: Topology, new: RunResult) -> bool:
    first = passing(own)[0]
    return new.status.is_failure or any(changes(own[first], new, first, on))


def _has_sibling(new: RunResult, on: Topology, widened: Grid) -> bool:
    """Whether another test of the same code passes, although its config keeps the old size."""
    points = {each.point for each in new.reached}
    passed = (each for each in widened.runs[on].tests.values() if each.status is Status.PASSED)
    others = (each for each in passed if each is not new and each.is_size_overruled)
    return any(each.point in points for other in others for each in other.reached)


def _reads_a_size(change: Change, on: Topology) -> bool:
    """Whether an edited line takes one from an object."""
    read = {
        node.attr
        for path, lines in edited_lines(change).items()
        if path.endswith(".py") and not is_test_code(path)
        for node in nodes_of(ast.Attribute, change.head.tree_or_empty(path))
        if lines is None or node.lineno in lines
    }
    return any(is_size(name) or {on.axes[0][0], "size"} & {*words(name)} for name in read)


def _judged(
    own: Row, on: Topology, new: RunResult, on_base: Row, head: Codebase, is_stale: bool
) -> RunResult:
    """Keeps a failure or a changed value only if the test should hold on that mesh.

    `is_stale`: the project may go on believing in the size that its mesh had.
    """
    if not _is_unsound(own, on, new):
        return new
    if new.status.is_failure and is_refused(new, head):
        should_hold = False
    elif passing(own)[0] in passing(on_base):
        should_hold = on in passing(on_base) and not _is_unsound(on_base, on, on_base[on])
    else:
        is_evident = new.status is Status.PASSED or holds_on_any_mesh(new, head)
        # A test that asks for two shards may well be about what each of them gets.
        should_hold = is_evident and not is_stale and _own_size(own, on.axes[0][0]) == 1
    if should_hold:
        return new
    why = f"it holds only for {_as_written(own, on)}" + ": its values change" * (not new.failure)
    return replace(excused(new, why, on_base.get(on)), calls=())


def _as_written(own: Row, on: Topology) -> str:
    axis = on.axes[0][0]
    return f"{axis}={_own_size(own, axis)}"
