"""Tells a fault of the project from a test that holds only on its own topology, where we chose another.

When in doubt it is the test's: such a failure is still reported if the base commit passes there.
"""

import ast
import re
from collections.abc import Iterable, Iterator

from bot.analysis.codebase import Codebase
from bot.analysis.hosts import speaks_of_hosts
from bot.analysis.syntax import (
    assigned_to,
    def_around,
    integer,
    last_name,
    mentions,
    nodes_of,
    statements_around,
)
from bot.model import Location, Status
from bot.probe.names import counts_devices, is_rank, is_test_code
from bot.probe.ranks.resizing import is_size
from bot.rules.frameworks import COUNT_QUERIES, DEVICE_LISTINGS
from bot.run.failure import Failure, FailureKind
from bot.run.results import RunResult
from bot.selection.entries import Variation

# More ranks add their terms in another order, which a tolerance that was set for fewer may not allow.
ROUNDING = 1e-2
_DIFFERENCE = re.compile(r"(?:absolute difference[\w ]*|Absolute difference): (\d[\d.]*(?:e[-+]\d+)?)")
# All ranks of a lifted test write the same files at once.
_OF_FILES = re.compile(r"\[Errno|EOFError|Unpickling|JSONDecode|PytorchStream")
_WRAP_A_VALUE = ("approx", "tensor", "Tensor", "Size", "array")
_OF_A_SLICE = {"len", "size", "shape", "numel", "nelement", "to_local"}
_MAKE_RANGES = {"torch", "np", "numpy", "range", "list"}


def is_projects_fault(
    result: RunResult, variation: Variation | None, head: Codebase, is_sliced: bool, wants_hosts: bool
) -> bool:
    """A script has no variation. `is_sliced`: each rank holds a part of the weights that one rank holds."""
    failure = result.failure
    if not failure or result.status is not Status.FAILED or not failure.frames:
        return bool(failure and not variation and failure.type != "SystemExit")
    last, is_raised = failure.frames[-1], failure.kind is FailureKind.RAISED
    if not variation:
        return not (is_raised and _is_refusal(head, last))
    testers = [each for at in failure.frames if is_test_code(at.path) and (each := _function(head, at))]
    if failure.indivisible or any(re.search("mock|patch", each, re.IGNORECASE) for each in mentions(testers)):
        return False
    files = (head.tree_or_empty(at.path) for at in failure.frames if is_test_code(at.path))
    adds_ranks = variation.resized_from or variation.launch in ("lifted", "joined")
    if adds_ranks and any(map(_has_literal_mesh, files)):
        return False
    if is_test_code(last.path):
        is_assertion = is_raised and failure.type == "AssertionError"
        return is_assertion and _is_wrong(failure, variation, head, is_sliced, max(result.ranks, default=1))
    if result.is_size_overruled:
        return False
    if is_raised and (_is_refusal(head, last) or _OF_FILES.search(failure.summary)):
        return False
    if variation.resized_from:
        return not _is_for_size((node for each in testers for node in ast.walk(each)), variation.resized_from)
    if variation.launch == "processes" and is_raised:
        # A test that takes all devices hands the project arrays and counts that are for one host.
        takes_all = not mentions(testers).isdisjoint((*COUNT_QUERIES, *DEVICE_LISTINGS, "make_mesh", "mesh"))
        is_meant = wants_hosts or speaks_of_hosts(head.read_or_empty(last.path))
        return is_meant and not takes_all and "addressable" not in failure.message
    return True


def _function(head: Codebase, place: Location) -> ast.AST | None:
    return def_around(head.tree_or_empty(place.path), place.line)


def _has_literal_mesh(tree: ast.Module) -> bool:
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
    sources = list(_sources(shape, tree))
    names = {each.id for each in sources if isinstance(each, ast.Name)} - _MAKE_RANGES
    is_counted = any(counts_devices(name) or name in COUNT_QUERIES for name in map(last_name, sources))
    return not is_counted and all(assigned_to(name, tree) for name in names)


def _is_refusal(head: Codebase, place: Location) -> bool:
    around = statements_around(head.tree_or_empty(place.path), place.line)
    return any(isinstance(each, ast.Raise | ast.Assert) for each in around[-1:])


def _is_wrong(failure: Failure, variation: Variation, head: Codebase, is_sliced: bool, size: int) -> bool:
    """Whether a test's failed assertion holds at every size."""
    if (difference := _DIFFERENCE.search(failure.message)) and float(difference[1]) < ROUNDING:
        return False
    place = failure.frames[-1]
    around, function = statements_around(head.tree_or_empty(place.path), place.line), _function(head, place)
    if not function or not around:
        return False
    checked = around[-1].test if isinstance(around[-1], ast.Assert) else around[-1]
    if not variation.resized_from:
        # Ranks that hold slices must give one rank's result. Copies that are gathered or summed may grow.
        is_about_sizes = re.search("shape|Size", failure.message) or mentions([checked]) & _OF_A_SLICE
        return is_sliced and not is_about_sizes
    sources = list(_sources(checked, function))
    if _expects_a_literal(checked, function) or any(_leaves_a_rest(each, function, size) for each in sources):
        return False
    given = (each for each in nodes_of(ast.keyword, function) if counts_devices(each.arg or ""))
    counts = {last_name(each.value) for each in given} - {""}
    branches = (each for each in around if isinstance(each, ast.If) and each.orelse)
    return any(last_name(each) in counts or counts_devices(last_name(each)) for each in sources) and not (
        _is_for_size([*sources, *branches], variation.resized_from)
    )


def _expects_a_literal(checked: ast.AST, function: ast.AST) -> bool:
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


def _leaves_a_rest(node: ast.AST, function: ast.AST, size: int) -> bool:
    """Whether the test divides a length by the count, and chose one that only fewer ranks divide."""
    match node:
        case ast.BinOp(left, ast.FloorDiv(), right) if counts_devices(last_name(right)):
            return any((integer(each) or 0) % size for each in _sources(left, function))
    return False


def _sources(node: ast.AST, function: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes that go into a value, through the function's variables."""
    due, seen = [node], set()
    for each in (each for root in due for each in ast.walk(root)):
        yield each
        if isinstance(each, ast.Name) and each.id not in seen:
            seen.add(each.id)
            due += assigned_to(each.id, function)


def _is_for_size(nodes: Iterable[ast.AST], size: int) -> bool:
    """Whether the code lists a value for each rank, or names ranks by their numbers."""
    for node in nodes:
        match node:
            case (
                ast.List(items) | ast.Call(args=[ast.Tuple(items)], func=ast.Attribute(attr="cat" | "stack"))
            ):
                is_for_it = len(items) == size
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
