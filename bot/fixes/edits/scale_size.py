"""Make a fixed size a multiple of the device count, alone or with those that must match it."""

import ast
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

from bot.analysis.syntax import integer, last_name
from bot.fixes.context import EditContext
from bot.fixes.counting import Spelling, common_multiple, count_at
from bot.fixes.edit import Edit, EditStep
from bot.fixes.literals import SizeLiteral, literals, range_start
from bot.fixes.parametrized import column_of
from bot.fixes.source import Splice
from bot.model import listed
from bot.probe.names import is_test_code

MAX_LITERALS = 16
MAX_TOGETHER = 6
# The extra cost of a fixed multiple of the counts, which holds for no other count.
FIXED = 3.0
# Ways to group the sizes that may have to match, from one axis in one function to all test code.
_ALIKE: list[Callable[[SizeLiteral], Hashable]] = [
    lambda each: (each.source.function_of(each.node), each.axis or 0),
    lambda each: each.source.function_of(each.node),
    lambda each: (is_test_code(each.source.path), each.axis or 0),
    lambda each: is_test_code(each.source.path),
]


def edits(context: EditContext) -> Iterator[Edit]:
    found = literals(context)
    for literal in [each for each in found if not each.is_expected][:MAX_LITERALS]:
        limit = max(literal.cost, 0) + 2.5
        same = [each for each in found if each.value == literal.value and each.cost <= limit]
        groups = [[each for each in same if key(each) == key(literal)] for key in _ALIKE]
        yield from _scaled(_with_totals([literal], found), literal.cost, context)
        for number, group in enumerate(groups):
            if 1 < len(group) <= MAX_TOGETHER:
                group.sort(key=lambda each: (each.is_expected, each.source.path, each.source.span(each.node)))
                yield from _scaled(_with_totals(group, found), literal.cost + 0.6 + 0.2 * number, context)


def _with_totals(group: Sequence[SizeLiteral], found: Sequence[SizeLiteral]) -> list[SizeLiteral]:
    """Adds the totals that must change too: in `arange(12).reshape(6, 2)`, the 12 follows the 6."""
    totals = []
    for literal in group:
        source, shape = literal.source, literal.source.parents[literal.node]
        call = source.parents[shape] if isinstance(shape, ast.Tuple) else shape
        if isinstance(call, ast.Call) and last_name(call) in ("reshape", "view"):
            axes = shape.elts if isinstance(shape, ast.Tuple) else call.args
            total = math.prod(integer(axis) or 0 for axis in axes)
            near = (each for each in found if source.statement_of(call) in each.source.ancestors(each.node))
            totals += [each for each in near if each.value == total and each.node not in axes][:1]
    return [*group, *totals]


def _scaled(group: Sequence[SizeLiteral], cost: float, context: EditContext) -> Iterator[Edit]:
    counts = [count_at(each.source, each.node, context) for each in group]
    if all(counts):
        steps = (_step(each, count, context) for each, count in zip(group, counts, strict=True))
        yield Edit(cost, tuple(dict.fromkeys(steps)))
    if all(common_multiple(each.value, context) != each.value for each in group):
        steps = (_step(each, None, context) for each in group)
        yield Edit(cost + (FIXED if all(counts) else 0.1), tuple(dict.fromkeys(steps)))


def _step(literal: SizeLiteral, count: Spelling | None, context: EditContext) -> EditStep:
    source, nodes = literal.source, [literal.node]
    # The cases of a parametrized test are one cause.
    if column := column_of(source, literal.node):
        sizes = ((each, integer(each)) for each in column.values)
        nodes = [at for at, n in sizes if at is literal.node or (n and common_multiple(n, context) != n)]
    splices = tuple(_splice(literal, node, count, context) for node in nodes)
    old = listed(f"`{source.segment(node)}`" for node in nodes)
    new = listed(f"`{splice.text}`" for splice in splices)
    what = f"`{literal.name}`" if literal.name and literal.axis is None else "This size"
    if isinstance(literal.node, ast.List):
        summary, what = f"repeat the list `{splices[0].text.removeprefix(' * ')}` times", "The list's length"
    else:
        summary = f"write {new} for {old}"
    fixed = listed(literal.value if node is literal.node else integer(node) for node in nodes)
    return EditStep(
        source.location(nodes[0]),
        splices,
        summary,
        reason=f"{what} is fixed at {fixed}, whatever the device count.",
        caution="" if count else only_these(context),
        imports=count.imports if count else (),
        at_import=source.at_import(literal.node),
    )


def _splice(literal: SizeLiteral, node: ast.expr, count: Spelling | None, context: EditContext) -> Splice:
    source, value = literal.source, literal.value if node is literal.node else integer(node) or 0
    multiple = common_multiple(value, context)
    if isinstance(node, ast.List):
        end = source.span(node)[1]
        return Splice(source.path, end, end, f" * {count.text if count else multiple // value}", node.lineno)
    # The type of the number decides that of an `arange`.
    start, kind = range_start(source, node) or 0, type(getattr(node, "value", 0))
    if count is None:
        return source.replacing(node, str(kind(start + multiple)))
    if start:
        return source.replacing(node, f"{kind(start)} + {value} * {count.text}")
    return source.replacing(node, f"{source.segment(node)} * {count.text}".removeprefix("1 * "))


def only_these(context: EditContext) -> str:
    return f"The size is still fixed: it divides by {listed(context.counts)}, and not by every count."
