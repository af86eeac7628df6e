"""Runs the ranks that meet a set of the change once more, each with its own hash seed, as in a real job.

The sweep's ranks are forks with one seed, so they agree on the order of every set.
"""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import last_name, nodes_of, span_around
from bot.diagnose.evidence import Evidence
from bot.diagnose.reach import edited_lines
from bot.model import Location
from bot.probe.names import is_test_code
from bot.probe.protocol import LIFTED
from bot.run.requests import Mode, RunPlan, requests_by_test
from bot.run.results import Grid, Row, entry_id, passing, with_recording
from bot.run.topology import Topology, telling
from bot.selection.change import Change
from bot.selection.entries import Entry, ScriptEntry

# Each of their ranks imports the project for itself.
MAX_TESTS = 3
_HINT = (
    "Python seeds the hashes of strings anew in each process, so ranks go through a set in different orders. "
    "Sort it."
)


def vary_hash_seeds(grid: Grid, entries: Sequence[Entry], change: Change) -> RunPlan[None]:
    """Changes the grid in place."""
    rows = {test: grid.row(test) for test in grid.defined}
    chosen = {test: on for test, row in rows.items() if (on := _topology(row))}
    edited = edited_files_with_sets(change) if chosen else set()
    if not edited and change.named is None:
        return
    scripts = {each.id for each in entries if isinstance(each, ScriptEntry)}

    def meets_a_set(test: str) -> bool:
        ran = {path: lines for path, lines in grid.code_run_by([test]).items() if not is_test_code(path)}
        # What a script runs before it joins a group is not recorded.
        if edited and (entry_id(test) in scripts or not edited.isdisjoint(ran)):
            return True
        return change.named is not None and any(_makes_a_set(change.head, *each) for each in ran.items())

    # A test that was written for several ranks is likelier to give them different data.
    tests = sorted(chosen, key=lambda test: any(each.launch in LIFTED for each in rows[test].values()))
    if due := {test: [chosen[test]] for test in islice(filter(meets_a_set, tests), MAX_TESTS)}:
        varied = yield requests_by_test(entries, due, change.head, Mode.VARIED)
        # The result of a file that did not load would stand for all of its tests.
        for test in due:
            for on, result in varied.row(test).items():
                grid.put(test, on, with_recording(result, None))


def with_hint_on_sets(evidence: Evidence) -> Evidence:
    return replace(evidence, hints=(*evidence.hints, _HINT)) if evidence.example.own_hash_seeds else evidence


def at_the_set(evidence: Evidence, change: Change) -> Evidence:
    """Moves what only unequal seeds show to the set that the change makes, if it makes just one."""
    if not evidence.example.own_hash_seeds:
        return evidence
    sets = [
        Location(path, line)
        for path, lines in edited_lines(change).items()
        if not is_test_code(path)
        for line in change.head.shared(_lines_with_sets, path)
        if lines is None or line in lines
    ]
    return replace(evidence, location=sets[0]) if len(sets) == 1 else evidence


def edited_files_with_sets(change: Change) -> set[str]:
    """Gives those in which an edited function makes a set, or which sort less than they did."""
    head, base = change.head, change.base

    def sorts_less(path: str) -> bool:
        old = base and base.old_path(path)
        return bool(base and old and _sorts(head, path) < _sorts(base, old))

    files = ((path, lines) for path, lines in edited_lines(change).items() if not is_test_code(path))
    return {path for path, lines in files if _makes_a_set(head, path, lines) or sorts_less(path)}


def _topology(row: Row) -> Topology | None:
    """Chooses one on which the test has passed in several processes."""
    own = [on for on in passing(row) if not row[on].is_by_chance]
    if counts := [on.devices for on in own if on.is_plain and on.devices in row[on].ranks and on.devices > 1]:
        return Topology(telling(counts), own_hash_seeds=True)
    return next((on._replace(own_hash_seeds=True) for on in own if on.hosts > 1), None)


def _makes_a_set(head: Codebase, path: str, lines: Iterable[int] | None) -> bool:
    """Looks at the functions around these lines, or with None at the whole file."""
    if not (made := head.shared(_lines_with_sets, path)):
        return False
    return lines is None or any(not made.isdisjoint(span_around(head.tree(path), line)) for line in lines)


def _lines_with_sets(head: Codebase, path: str) -> set[int]:
    tree = head.tree_or_empty(path)
    # The order of a set that is only compared, searched, sorted or counted cannot matter.
    unordered = {each for node in nodes_of(ast.Compare, tree) for each in (node.left, *node.comparators)}
    calls = (each for each in nodes_of(ast.Call, tree) if last_name(each.func) in ("sorted", "len"))
    # With a key, equal ones keep their order.
    unordered |= {each for call in calls if not call.keywords for each in call.args}
    return {node.lineno for node in nodes_of(ast.expr, tree) if _is_set(node) and node not in unordered}


def _is_set(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name("set" | "frozenset")) | ast.Set() | ast.SetComp():
            return True
        case ast.BinOp(left=ast.Call(func=ast.Attribute(attr="keys"))):
            return True
    return False


def _sorts(codebase: Codebase, path: str) -> int:
    calls = nodes_of(ast.Call, codebase.tree_or_empty(path))
    return sum(last_name(each.func) in ("sort", "sorted") for each in calls)
