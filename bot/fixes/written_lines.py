"""Reads the lines that a change wrote in the library: which of them use which, and which go by the devices.

A bisection ends on what switches a fault on, such as the call of a new function. The fault lies behind that.
"""

import ast
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

from bot.analysis.codebase import BaseCodebase
from bot.analysis.diff import changed_scope
from bot.analysis.syntax import (
    Def,
    dotted_name,
    last_name,
    mentions,
    nodes_of,
    statements_around,
    walk_except,
)
from bot.fixes.hunks import device_names
from bot.model import Location
from bot.probe.names import counts_devices, is_rank, is_test_code
from bot.rules.dependence import Dependence, Scope, has_no_effect


@dataclass(frozen=True)
class _Line:
    scope: Scope
    nodes: Sequence[ast.AST]
    # The names by which other lines get what it computes, and those that it reads. A local variable's is
    # paired with its function.
    gives: Set[Hashable]
    uses: Sequence[Hashable]


class WrittenLines:
    def __init__(self, base: BaseCodebase) -> None:
        self._base, self._head, self._scope = base, base.head, changed_scope(base.diff)
        self._given_on_base = cache(self._read_base)

    def behind(self, places: Sequence[Location]) -> list[Location]:
        """Gives these places, then the written lines of the new functions and variables that they use."""
        found, seen = list(places), set[Hashable]()
        for place in found:
            for name in self._lines[place].uses if place in self._lines else ():
                found += self._givers.get(name, ()) if name not in seen else ()
                seen.add(name)
        return list(dict.fromkeys(found))

    def is_new(self, place: Location) -> bool:
        """Whether it is in a function that the base's file lacks."""
        around = statements_around(self._head.tree_or_empty(place.path), place.line)
        return not {*_called_as(around)} <= self._given_on_base(place.path)

    def within(self, places: Iterable[Location]) -> list[Location]:
        """Gives the written lines of the functions that hold these places."""
        functions = {self._head.function_at(at) for at in places}
        return [place for place, line in self._lines.items() if line.scope.function in functions]

    def likeliest(self, places: Sequence[Location]) -> Location | None:
        """Gives the first that goes by the devices, best one that computes with a rank or names them anew."""
        own = (at for at in places if self.goes_by_devices(at))
        own = (at for at in own if at.path == places[0].path or not self._wraps_a_collective(self._lines[at]))
        return max(own, key=lambda at: (_computes(self._lines[at]), self._has_new_name(at)), default=None)

    def _wraps_a_collective(self, line: _Line) -> bool:
        """A project's helpers for communication seldom hold the fault, and their callers often do."""
        function = line.scope.function
        is_method = isinstance(function, Def) and [each.arg for each in function.args.args[:1]] == ["self"]
        return not is_method and self._head.shared(Dependence).of_function(line.scope, 0).acts

    def goes_by_devices(self, place: Location) -> bool:
        line, dependence = self._lines.get(place), self._head.shared(Dependence)
        is_moved = self._head.line(place.path, place.line).strip() in self._removed
        if not line or is_moved:
            return False
        has_need = dependence.need(line.scope, line.nodes, 0) or dependence.communicates(
            line.scope, line.nodes
        )
        return bool(has_need or _computes(line) or self._device_names(line))

    def _has_new_name(self, place: Location) -> bool:
        return not self._device_names(self._lines[place]) <= self._removed_names

    def _device_names(self, line: _Line) -> set[str]:
        """A name that the change defines counts where it is computed. Any tensor has its `device`."""
        return device_names(
            " ".join(at for at in line.uses if isinstance(at, str) and at not in self._givers)
        ) - {"device"}

    @cached_property
    def _removed(self) -> set[str]:
        files = ((each.old_path, each.hunks) for each in self._base.diff)
        lines = ((path, at) for path, hunks in files if path for hunk in hunks for at in hunk.old)
        return {self._base.line(path, at).strip() for path, at in lines if not is_test_code(path)}

    @cached_property
    def _removed_names(self) -> set[str]:
        return device_names(" ".join(self._removed))

    @cached_property
    def _givers(self) -> dict[Hashable, list[Location]]:
        """Has only new names. An edit to an old function that mattered would be taken back too."""
        found = defaultdict(list)
        for place, line in self._lines.items():
            for name in line.gives - self._given_on_base(place.path):
                found[name].append(place)
        return found

    def _read_base(self, path: str) -> set[Hashable]:
        old = self._base.old_path(path)
        lines = _read(path, self._base.tree_or_empty(old), None) if old else ()
        return {name for _, line in lines for name in line.gives}

    @cached_property
    def _lines(self) -> dict[Location, _Line]:
        files = (each for each in self._scope.items() if not is_test_code(each[0]))
        return {
            at: line for path, own in files for at, line in _read(path, self._head.tree_or_empty(path), own)
        }


def _read(path: str, tree: ast.Module, lines: Collection[int] | None) -> Iterator[tuple[Location, _Line]]:
    by_line: dict[int, list[ast.expr | ast.keyword]] = defaultdict(list)
    parameters = nodes_of(ast.arg, tree)
    options = {each.arg for each in parameters if lines is not None and each.lineno in lines}
    for node in walk_except([tree], _only_reports_or_refuses):
        if isinstance(node, ast.expr | ast.keyword) and (lines is None or node.lineno in lines):
            by_line[node.lineno].append(node)
    for number, nodes in sorted(by_line.items()):
        around = statements_around(tree, number)
        functions = [each for each in around if isinstance(each, Def)]
        read = _named(sorted(nodes, key=lambda each: each.col_offset), ast.Load)
        uses = [*map(last_name, read), *(_variable(each, path, functions) for each in read)]
        uses += [("option", each.arg) for each in nodes if isinstance(each, ast.keyword)]
        is_assignment = isinstance(around[-1], ast.Assign | ast.AugAssign | ast.AnnAssign)
        assigned = _named(ast.walk(around[-1]), ast.Store) if is_assignment else []
        gives = {*(_variable(each, path, functions) for each in assigned), *_called_as(around)}
        # A call that sets a new parameter switches on the lines that read it, and the block of such an `if`.
        tests = (each.test for each in around if isinstance(each, ast.If))
        gives |= {("option", name) for name in options & mentions([*read, *tests])}
        yield (
            Location(path, number),
            _Line(Scope(path, functions[-1] if functions else tree), nodes, gives, uses),
        )


def _computes(line: _Line) -> bool:
    """Whether it does arithmetic with a rank or a count."""
    operands = (
        each for node in line.nodes if isinstance(node, ast.BinOp) for each in (node.left, node.right)
    )
    names = (name for each in operands for name in (last_name(each), *dotted_name(each)[-2:-1]))
    return any(is_rank(name) or counts_devices(name) or name == "mesh" for name in names)


def _only_reports_or_refuses(node: ast.AST) -> bool:
    is_guard = isinstance(node, ast.If) and not node.orelse and isinstance(node.body[-1], ast.Raise)
    return is_guard or (isinstance(node, ast.stmt) and has_no_effect(node))


def _named(nodes: Iterable[ast.AST], context: type[ast.expr_context]) -> list[ast.expr]:
    return [
        each for each in nodes if isinstance(each, ast.Name | ast.Attribute) and isinstance(each.ctx, context)
    ]


def _variable(node: ast.expr, path: str, functions: Sequence[Def]) -> Hashable:
    return (path, functions[0].name, node.id) if functions and isinstance(node, ast.Name) else last_name(node)


def _called_as(around: Sequence[ast.stmt]) -> Iterator[str]:
    for outer, each in pairwise([None, *around]):
        if isinstance(each, Def):
            yield outer.name if isinstance(outer, ast.ClassDef) and each.name == "__init__" else each.name
