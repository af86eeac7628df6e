"""Lists the changed functions that depend on the topology, and the points in them that a test must reach."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from bot.analysis.changes import is_inert, same_code
from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.syntax import (
    Def,
    defaults_of,
    last_name,
    mentions,
    nodes_of,
    scope_statements,
    span,
    walk_except,
)
from bot.probe.names import counts_devices, is_rank, words
from bot.probe.protocol import Location, Point
from bot.rules.dependence import (
    MAX_DEPTH,
    Dependence,
    Need,
    Scope,
    computes_with_hosts,
    has_no_effect,
    operands_in,
)
from bot.rules.influence import bearing_on, variables

MODULE = "<module>"
_DO_NOTHING = ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal
_ON_ITS_HOST = re.compile(r"local_(rank|world_size|process_index)|is_local_main|per_node")
_COMPUTES = ast.Call | ast.BinOp | ast.AugAssign | ast.Subscript


@dataclass(frozen=True)
class Step:
    """A statement, without those inside it, or a branch of an expression."""

    point: Point
    need: Need
    is_changed: bool
    # It computes with a variable of a step that has a need, as `total /= 2` after `all_reduce(total)`.
    is_related: bool


@dataclass(frozen=True)
class WatchedFunction:
    name: str
    # Its `def`; and all its lines, which for a module's own statements start at 0.
    location: Location
    lines: range
    steps: tuple[Step, ...]
    need: Need
    # Where it computes with a count that its constructor asked for, more ranks or hosts can change that.
    need_of_class: Need = Need.NOTHING
    needs_hosts: bool = False
    has_result: bool = False
    # The base has no such function; the change has taken a collective out of it.
    is_new: bool = True
    lost_a_collective: bool = False

    @property
    def start(self) -> Location:
        return Location(self.location.path, self.lines.start)

    def holds(self, places: Iterable[Location]) -> bool:
        return any(at.path == self.location.path and at.line in self.lines for at in places)


def watched_functions(
    head: Codebase, base: BaseCodebase | None, scope: Mapping[str, Collection[int] | None]
) -> list[WatchedFunction]:
    """`scope` has the changed lines by file, and None for all of one."""
    found = []
    for path, lines in sorted(scope.items()):
        tree = head.tree_or_empty(path)
        old_path = base.old_path(path) if base else None
        before = dict(_functions(base.tree_or_empty(old_path).body)) if base and old_path else {}
        for name, node in [(MODULE, tree), *changed_functions(head, base, path, lines)]:
            had, was_related, own = [], False, Scope(path, node)
            old = Scope(old_path, before[name]) if old_path and name in before else None
            if base and old:
                had = _needs(dependence := base.shared(Dependence), old)
                was_related = bool(had) and _lost_a_related_line(dependence, old, _removed_lines(base, path))
            function = _watched(head.shared(Dependence), own, name, lines, had, was_related)
            if not function:
                continue
            # In new code the local rank may be meant for one host.
            if base and old:
                is_local = changes_a_local_role(node, function.lines if lines is None else lines)
                is_local = is_local or changes_a_local_role(old.function, _removed_lines(base, path))
                function = replace(
                    function,
                    is_new=False,
                    lost_a_collective=_collectives(base, old) > _collectives(head, own),
                    needs_hosts=function.needs_hosts or is_local,
                )
            found.append(function)
    return found


def _collectives(commit: Codebase, scope: Scope) -> int:
    dependence = commit.shared(Dependence)
    return sum(dependence.communicates(scope, _own_nodes(each)) for each in _statements(scope.function))


def changes_a_local_role(function: ast.AST, lines: Collection[int]) -> bool:
    """On one host, a rank's place on its host is its place in the job."""
    names = {last_name(each) for each in operands_in(function) if each.lineno in lines}
    uses = [*nodes_of(ast.Compare, function), *_given_as_rank(function)]
    tests = [each for each in uses if each.lineno in lines]
    names |= {last_name(each) for each in tests}
    # It may go into a file's name. After a colon it names a device.
    used = walk_except([function], lambda each: has_no_effect(each) and isinstance(each, ast.stmt))
    texts = (each for each in used if isinstance(each, ast.JoinedStr))
    names |= mentions(each for each in texts if each.lineno in lines and ":{" not in ast.unparse(each))
    return "LOCAL_RANK" in mentions(tests) or any(_ON_ITS_HOST.search("_".join(words(n))) for n in names)


def _given_as_rank(function: ast.AST) -> list[ast.expr]:
    """Gives the values of the arguments and variables that are named for a rank in the whole job."""
    named = [(each.arg, each.value) for each in nodes_of(ast.keyword, function)]
    named += [(last_name(each.targets[0]), each.value) for each in nodes_of(ast.Assign, function)]
    return [value for name, value in named if name in ("rank", "global_rank", "src", "dst")]


def _removed_lines(base: BaseCodebase, path: str) -> set[int]:
    return {line for file in base.diff if file.path == path for hunk in file.hunks for line in hunk.old}


def _lost_a_related_line(dependence: Dependence, old: Scope, removed: set[int]) -> bool:
    """To stop using a rank's offset is a change about the topology, although no new line shows it."""
    is_touched = any(_touches(_own_nodes(each), removed) for each in _statements(old.function))
    return is_touched and not _is_unrelated(dependence, old, removed)


def _touches(nodes: Iterable[ast.AST], lines: Collection[int]) -> bool:
    return any(getattr(each, "lineno", 0) in lines for each in nodes)


def _needs(dependence: Dependence, scope: Scope) -> list[Need]:
    """Gives the need of each statement that has one."""
    if not dependence.of_function(scope).need:
        return []
    return [*filter(None, (dependence.need(scope, _own_nodes(each)) for each in _statements(scope.function)))]


def changed_functions(
    head: Codebase, base: BaseCodebase | None, path: str, lines: Collection[int] | None
) -> Iterator[tuple[str, Def]]:
    """Yields the outermost functions in which more than comments, docstrings and annotations changed."""
    old_path = base.old_path(path) if base else None
    before = list(_functions(base.tree_or_empty(old_path).body)) if base and old_path else []
    for name, node in _functions(head.tree_or_empty(path).body):
        is_touched = lines is None or any(line in lines for line in span(node))
        olds = (old for each, old in before if each == name)
        if is_touched and not any(same_code(_behaviour(old), _behaviour(node)) for old in olds):
            yield name, node


def _functions(body: list[ast.stmt], owner: str = "") -> Iterator[tuple[str, Def]]:
    for node in scope_statements(body):
        if isinstance(node, Def):
            yield owner + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node.body, f"{owner}{node.name}.")


def _behaviour(node: Def) -> list[object]:
    defaults = defaults_of(node.args)
    return [*node.decorator_list, *defaults, *defaults.values(), *node.body]


def _watched(
    dependence: Dependence,
    scope: Scope,
    name: str,
    lines: Collection[int] | None,
    had: list[Need],
    was_related: bool,
) -> WatchedFunction | None:
    """`had` holds the needs of its statements on the base. To take a collective out is a change to it too."""
    node = scope.function
    # A script's call of its `main` would only repeat that function.
    depth = MAX_DEPTH if isinstance(node, Def) else 0
    parts: list[tuple[ast.expr | ast.stmt, list[ast.AST], Need]] = []
    for statement in _statements(node):
        own = _own_nodes(statement)
        for branch in [each for outer in own for each in _branches(outer)][::-1]:
            inside = set(ast.walk(branch))
            if need := dependence.need(scope, nodes := [each for each in own if each in inside], depth):
                own = [each for each in own if each not in inside]
                parts.append((branch, nodes, need))
        parts.append((statement, own, dependence.need(scope, own, depth)))
    used = {each for _, nodes, need in parts if need for each in variables(nodes)}
    steps = [
        Step(
            Point(Location(scope.path, part.lineno), part.col_offset, isinstance(part, ast.expr)),
            need,
            is_changed=lines is None or _touches(nodes, lines),
            is_related=any(isinstance(each, _COMPUTES) for each in nodes) and bool(used & variables(nodes)),
        )
        for part, nodes, need in parts
    ]
    if isinstance(node, Def):
        need = max([dependence.of_function(scope).need, *had])
        is_as_before = len(had) <= len(_needs(dependence, scope)) and not was_related
        if not need or not steps or (is_as_before and _is_unrelated(dependence, scope, lines)):
            return None
        location = Location(scope.path, node.lineno)
        needs_hosts = need > Need.COUNT and computes_with_hosts(node)
        has_result = any(isinstance(each, ast.Return) and each.value for each in _statements(node))
        return WatchedFunction(
            name,
            location,
            span(node),
            tuple(steps),
            need,
            need_of_class=dependence.of_class(scope),
            needs_hosts=needs_hosts,
            has_result=has_result,
        )
    due = [step for step in steps if step.need and step.is_changed]
    need = max((step.need for step in due), default=Need.NOTHING)
    return WatchedFunction(name, due[0].point.place, range(1), tuple(due), need) if due else None


def _is_unrelated(dependence: Dependence, scope: Scope, lines: Collection[int] | None) -> bool:
    """Whether the change is only to statements that have nothing to do with those about the topology."""
    own = {each: _own_nodes(each) for each in _statements(scope.function)}
    changed = {each for each, nodes in own.items() if _touches(nodes, lines or ())}
    dependent = {each for each, nodes in own.items() if dependence.need(scope, nodes)}
    # Alone, such a name may be a matrix's rank. Beside what depends on the topology it is a process's.
    said: dict[ast.stmt, list[ast.AST]] = {each: [each] for each in own if not hasattr(each, "body")}
    said |= {each: [each.test] for each in own if isinstance(each, ast.If | ast.While)}
    named = {
        each for each in said if any(is_rank(name) or counts_devices(name) for name in mentions(said[each]))
    }
    return bool(changed and dependent) and changed.isdisjoint(bearing_on(dependent | named, own))


def _statements(root: Def | ast.Module) -> list[ast.stmt]:
    def is_skipped(node: ast.AST) -> bool:
        is_apart = isinstance(root, ast.Module) and isinstance(node, Def | ast.ClassDef)
        return is_apart or isinstance(node, ast.expr | _DO_NOTHING) or is_inert(node) or has_no_effect(node)

    found = [each for each in walk_except(root.body, is_skipped) if isinstance(each, ast.stmt)]
    # What leads up to a `raise` runs only on bad input.
    blocks = (getattr(each, name, []) for each in found for name in ("body", "orelse"))
    refusals = (block for block in blocks if block and isinstance(block[-1], ast.Raise))
    refusing = {each for block in refusals for statement in block for each in ast.walk(statement)}
    return sorted((each for each in found if each not in refusing), key=lambda each: each.lineno)


def _own_nodes(statement: ast.stmt) -> list[ast.AST]:
    def is_skipped(node: ast.AST) -> bool:
        return node is not statement and (isinstance(node, ast.stmt) or has_no_effect(node))

    return walk_except([statement], is_skipped)


def _branches(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.IfExp(_, one, other):
            return [one, other]
        case ast.BoolOp(_, [_, *later]):
            return later
        case ast.Lambda(_, body):
            return [body]
    return []
