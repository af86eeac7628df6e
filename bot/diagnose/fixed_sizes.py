"""Reads test code for values that were worked out for one number of ranks."""

import ast
import re
from collections.abc import Iterable, Iterator

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import (
    Def,
    assigned_to,
    integer,
    last_name,
    mentions,
    nodes_of,
    statements_around,
)
from bot.model import Location
from bot.probe.names import counts_devices, is_rank
from bot.probe.ranks.resizing import is_size
from bot.rules.frameworks import COUNT_QUERIES

_WRAP_A_VALUE = ("approx", "tensor", "Tensor", "Size", "array")
_MAKE_RANGES = {"torch", "np", "numpy", "range", "list"}


def has_literal_mesh(tree: ast.Module) -> bool:
    """A mesh of (2, 2) leaves out the ranks that we add, and any use of it fails there."""
    meshes = (
        each for each in nodes_of(ast.Call, tree) if last_name(each) in ("init_device_mesh", "DeviceMesh")
    )
    shapes = (
        shape
        for call in meshes
        for shape in (*call.args[1:2], *(k.value for k in call.keywords if k.arg in ("mesh", "mesh_shape")))
    )
    return any(_is_literal(each, tree) for each in shapes)


def _is_literal(shape: ast.AST, tree: ast.Module) -> bool:
    sources = list(sources_of(shape, tree))
    names = {each.id for each in sources if isinstance(each, ast.Name)} - _MAKE_RANGES
    is_counted = any(counts_devices(name) or name in COUNT_QUERIES for name in map(last_name, sources))
    return not is_counted and all(assigned_to(name, tree) for name in names)


def expects_a_literal(checked: ast.AST, function: ast.AST) -> bool:
    """Whether one side is written out, as in `world_size == 2`. Only 0 and 1 may well hold at every size."""
    calls = (each for each in nodes_of(ast.Call, checked) if re.search("[eE]qual|close", last_name(each)))
    sides = [each for node in nodes_of(ast.Compare, checked) for each in (node.left, *node.comparators)]
    for side in (*sides, *(each for call in calls for each in call.args[:2])):
        if isinstance(side, ast.Name) and not is_size(side.id):
            side = next(iter(assigned_to(side.id, function)[-1:]), side)
        while isinstance(side, ast.Call) and side.args and last_name(side) in _WRAP_A_VALUE:
            side = side.args[0]
        if not nodes_of(ast.Name, side) and {each.value for each in nodes_of(ast.Constant, side)} - {0, 1}:
            return True
    return False


def is_a_bound(checked: ast.AST) -> bool:
    """Whether it allows a range of values, which a growing one may leave only at some size."""
    ranges = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In)
    return any(
        isinstance(each, ranges) or re.search("[lL]ess|[gG]reater|assertIn$", last_name(each))
        for each in ast.walk(checked)
    )


def with_constants(function: Def, tree: ast.Module) -> ast.Module:
    """Gives the function, and what its file assigns at the top level."""
    return ast.Module(
        [*(each for each in tree.body if isinstance(each, ast.Assign | ast.AnnAssign)), function], []
    )


def leaves_a_rest(node: ast.AST, scope: ast.AST, size: int) -> bool:
    """Whether the test divides a length by the count, and chose one that only fewer ranks divide."""
    match node:
        case ast.BinOp(left, ast.FloorDiv(), right) if counts_devices(last_name(right)):
            sources = list(sources_of(left, scope))
            is_counted = any(counts_devices(last_name(each)) for each in sources)
            return not is_counted and any((integer(each) or 0) % size for each in sources)
    return False


def sources_of(node: ast.AST, function: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes that go into a value, through the function's variables."""
    due, seen = [node], set()
    for each in (each for root in due for each in ast.walk(root)):
        yield each
        if isinstance(each, ast.Name) and each.id not in seen:
            seen.add(each.id)
            due += assigned_to(each.id, function)


def is_for_size(nodes: Iterable[ast.AST], size: int) -> bool:
    """Whether the code lists a value for each rank, or names ranks by their numbers."""
    for node in nodes:
        match node:
            case (
                ast.List(items) | ast.Call(args=[ast.Tuple(items)], func=ast.Attribute(attr="cat" | "stack"))
            ):
                is_for_it = len(items) == size
            case ast.Dict(keys):
                is_for_it = [each and integer(each) for each in keys] == [*range(size)]
            case ast.Compare(left, _, [right]):
                is_for_it = is_rank(last_name(left)) and bool(integer(right))
            case ast.BinOp(ast.List(), ast.Mult(), number) | ast.BinOp(number, ast.Div() | ast.FloorDiv(), _):
                is_for_it = integer(number) == size
            case ast.BinOp(left, ast.Mod() | ast.BitXor(), right):
                is_for_it = bool(integer(right)) and any(map(is_rank, mentions([left])))
            case ast.IfExp(test) | ast.If(test, _, [_, *_]):
                is_for_it = any(map(is_rank, mentions([test])))
            case ast.BinOp(left, ast.Sub(), right):
                is_for_it = integer(left) == size - 1 and is_rank(last_name(right))
            case _:
                continue
        if is_for_it:
            return True
    return False


def indexes_an_argument_by_rank(place: Location, head: Codebase) -> bool:
    """Whether that line takes the rank's entry of something that its function is given."""
    statement, function = assertion_at(place, head), head.function_at(place)
    if not statement or not function:
        return False
    given = {each.arg for each in nodes_of(ast.arg, function)} - {"self"}
    return any(
        is_rank(last_name(each.slice)) and last_name(each.value) in given
        for each in nodes_of(ast.Subscript, statement)
    )


def assertion_at(place: Location, head: Codebase) -> ast.AST | None:
    """Gives the statement there, or of an `assert` what it tests."""
    around = statements_around(head.tree_or_empty(place.path), place.line)
    return next((each.test if isinstance(each, ast.Assert) else each for each in around[-1:]), None)
