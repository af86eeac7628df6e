"""Finds the fixed numbers that may be the size which did not divide, and ranks them."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from bot.analysis.syntax import constant_text, def_around, defaults_of, integer, last_name
from bot.fixes.context import EditContext
from bot.fixes.counting import mentions_count
from bot.fixes.parametrized import column_of
from bot.fixes.protected import is_expectation, is_protected, is_protected_name
from bot.fixes.source import SourceFile
from bot.model import Kind, Location
from bot.probe.names import is_test_code, words

MAX_COST = 7
MAX_SIZE = 2**16
_SIZES = {
    "batch", "bs", "bsz", "size", "shape", "rows", "len", "length", "seq", "seqlen", "sequence", "tokens",
    "samples", "examples", "items", "heads", "experts", "dim", "width", "features", "vocab", "n", "b",
}  # fmt: skip
_NOT_SIZES = {"axis", "axes", "seed", "rank", "index", "argnums", "port", "ndim", "timeout", "key"}
_TAKE_NO_SIZE = re.compile(
    r".*(key|seed|rng|mesh)s?|min|max|sum|mean|size|(un)?squeeze|update|.*devices", re.I
)
_SHAPERS = re.compile(
    r"ones|zeros|empty|full|a?range|rand.*|normal|uniform|integers|reshape|linspace|eye|tile"
)
# These say nothing of a size, whatever numbers they quote.
_NOT_OF_SIZES = ("AssertionError", "IndexError", "KeyError", "Timeout", "Crash")


@dataclass(frozen=True)
class SizeLiteral:
    source: SourceFile
    node: ast.expr
    value: int
    # The name of the parameter or variable that it goes into.
    name: str
    # Its place in a shape.
    axis: int | None
    cost: float
    is_expected: bool


def _is_about_a_size(context: EditContext, value: int) -> bool:
    """Whether the failure may be about this size: it did not divide, or the project's own error quotes it."""
    if context.kind is Kind.FAILS_AT_SCALE and context.error not in _NOT_OF_SIZES:
        is_quoted = bool(re.search(rf"(?<![\d.]){value}(?!\.?\d)", context.message))
        return is_quoted and _fits_counts(context, value)
    return context.kind is Kind.INDIVISIBLE


def cost_of(context: EditContext, value: int, name: str, place: Location, in_shape: bool = False) -> float:
    """Scores how unlikely the number is to be the size. Infinite if it cannot be."""
    is_no_size = is_protected_name(name) or _NOT_SIZES & set(words(name)[-1:])
    if is_no_size or not 0 < value <= MAX_SIZE or not _is_about_a_size(context, value):
        return float("inf")
    size = context.size
    if size is None:
        cost = 1.0
    elif value == size:
        cost = 0
    else:
        # The size may be a product of numbers, a share of one, or one less than it.
        is_factor, is_near = size % value == 0 and value > 1, value % size == 0 or abs(value - size) == 1
        cost = 2 if is_factor else 3 if is_near else 5
    cost += 0 if value == size or _fits_counts(context, value) else 2
    cost += 0 if names_a_size(name) else 0.5 if in_shape else 1 if name else 2.5
    return cost + 1.5 * (not is_test_code(place.path)) - context.bonus(place)


def names_a_size(name: str) -> bool:
    return bool(_SIZES & set(words(name)))


def _fits_counts(context: EditContext, value: int) -> bool:
    return all(value % n for n in context.failing) and not any(value % n for n in context.passing)


def literals(context: EditContext) -> list[SizeLiteral]:
    if context.kind not in (Kind.INDIVISIBLE, Kind.FAILS_AT_SCALE):
        return []
    found = (each for pair in context.code.nodes(ast.expr) for each in _literal(*pair, context))
    return sorted((each for each in found if each.cost <= MAX_COST), key=lambda each: each.cost)


def _literal(source: SourceFile, node: ast.expr, context: EditContext) -> Iterator[SizeLiteral]:
    if not (value := _size(source, node, context)):
        return
    if (role := _role(source, node, context)) is None or is_protected(source, node, context):
        return
    (name, axis), place = role, source.location(node)
    cost = cost_of(context, value, name, place, axis is not None) + 1.5 * isinstance(node, ast.List)
    if axis is not None and context.axis is not None:
        cost += 0.25 * (axis != context.axis)
    if context.test and context.test.path == source.path:
        cost -= 0.1 * (def_around(source.tree, node.lineno) is def_around(source.tree, context.test.line))
    statement = source.statement_of(node)
    targets = map(last_name, statement.targets if isinstance(statement, ast.Assign) else ())
    yield SizeLiteral(source, node, value, name, axis, cost, any(map(is_expectation, [name, *targets])))


def _size(source: SourceFile, node: ast.expr, context: EditContext) -> int | None:
    parent = source.parents[node]
    match node:
        case ast.List(elts=items, ctx=ast.Load()) if len(items) == context.size:
            # Data that is written out has a size too.
            return None if isinstance(parent, ast.List) else len(items)
        case ast.BinOp(ast.Constant(int(base)), ast.Pow(), ast.Constant(int(power))) if 0 < power <= 16:
            return int(base**power)
        case ast.Constant(value=int(stop) | float(stop)) if (start := range_start(source, node)) is not None:
            return int(stop - start) if (stop - start) % 1 == 0 else None
    return integer(node)


def range_start(source: SourceFile, node: ast.expr) -> float | None:
    """Where the range starts that this number ends, as in `arange(1.0, 7.0)`."""
    match call := source.parents[node]:
        case ast.Call(args=[stop]) if stop is node and last_name(call).endswith("range"):
            return 0
        case ast.Call(args=[ast.Constant(value=int(start) | float(start)), stop]) if stop is node:
            return start if last_name(call).endswith("range") else None
    return None


def _role(source: SourceFile, node: ast.expr, context: EditContext) -> tuple[str, int | None] | None:
    """Returns the number's name and axis. None if it is no size, as in `x + 1`, `x[0]` or `2 * devices`."""
    if column := column_of(source, node):
        return column.name, column.axis
    axis = None
    for parent in source.ancestors(node):
        match parent:
            case ast.Tuple(elts=items) | ast.List(elts=items):
                if name := _unpacked(source, parent, items.index(node)):
                    return name, None
                axis = items.index(node) if axis is None else axis
            case ast.BinOp(op=ast.Mult()) | ast.BoolOp() | ast.IfExp() if not mentions_count(parent):
                pass
            case ast.BinOp(op=ast.Add()) if axis is not None:
                pass
            case ast.Slice(upper=upper) if upper is node and not mentions_count(source.parents[parent]):
                return "", 0
            case ast.Call():
                return _argument(parent, node, axis, context)
            case _:
                given = name_given(source, parent, node)
                return None if given is None else (given, axis)
        node = parent
    return None


def _unpacked(source: SourceFile, values: ast.expr, position: int) -> str:
    match source.parents[values]:
        case ast.Assign(targets=[ast.Tuple(elts=targets)]) if position < len(targets):
            return last_name(targets[position])
    return ""


def _argument(
    call: ast.Call, node: ast.expr, axis: int | None, context: EditContext
) -> tuple[str, int | None] | None:
    if node not in call.args or _TAKE_NO_SIZE.fullmatch(last_name(call)):
        return None
    position = call.args.index(node)
    for unit in context.code.called(call):
        if names := [*unit.parameters][position:]:
            return names[0], axis
    if last_name(call) in ("get", "pop", "setdefault", "getattr", "getenv") and position:
        return constant_text(call.args[position - 1]), axis
    return "", position if axis is None and _SHAPERS.fullmatch(last_name(call)) else axis


def name_given(source: SourceFile, parent: ast.AST, node: ast.expr) -> str | None:
    match parent:
        case ast.keyword(arg="default", value=_) if isinstance(call := source.parents[parent], ast.Call):
            flags = [str(each.value) for each in call.args if isinstance(each, ast.Constant)]
            return flags[-1] if flags else name_given(source, source.parents[call], call) or ""
        case ast.keyword(arg=name):
            return name or ""
        case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=key))]):
            return str(key)
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return last_name(target)
        case ast.Dict(keys=keys, values=values) if node in values:
            return constant_text(keys[values.index(node)])
        case ast.arguments():
            return next(name for name, default in defaults_of(parent).items() if default is node)
        case ast.For(target=target) | ast.comprehension(target=target):
            return last_name(target)
        case ast.Return() | ast.Yield():
            function = source.function_of(parent)
            return function.name if function else ""
    return None
