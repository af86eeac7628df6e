"""Make a fixed size a multiple of the device count, alone or with those that must match it."""

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence

from bot.mend.counting import Spelling, common_multiple, count_at
from bot.mend.edit import Edit, Step
from bot.mend.fault import Fault
from bot.mend.literals import Literal, literals
from bot.mend.parametrized import column_of
from bot.mend.source import Splice, integer
from bot.model import Location, listed
from bot.probe.job import is_test_code

MAX_LITERALS = 16
MAX_TOGETHER = 6
# A number that divides every count is the second choice: it holds for no other count.
FIXED = 3.0
# Those that may have to match: on one axis in one function, in one function, or in the test's code.
_ALIKE: list[Callable[[Literal], Hashable]] = [
    lambda each: (each.source.function_of(each.node), each.axis or 0),
    lambda each: each.source.function_of(each.node),
    lambda each: (is_test_code(each.source.path), each.axis or 0),
    lambda each: is_test_code(each.source.path),
]


def edits(fault: Fault) -> Iterator[Edit]:
    found = literals(fault)
    for literal in [each for each in found if not each.is_expected][:MAX_LITERALS]:
        same = [
            each for each in found if each.value == literal.value and each.cost <= max(literal.cost, 0) + 2.5
        ]
        groups = [[each for each in same if key(each) == key(literal)] for key in _ALIKE]
        yield from _scaled([literal], literal.cost, fault)
        for number, group in enumerate(groups):
            if 1 < len(group) <= MAX_TOGETHER:
                group.sort(key=lambda each: (each.is_expected, each.source.path, each.source.span(each.node)))
                yield from _scaled(group, literal.cost + 0.6 + 0.2 * number, fault)


def _scaled(group: Sequence[Literal], cost: float, fault: Fault) -> Iterator[Edit]:
    counts = [count_at(each.source, each.node, fault) for each in group]
    if all(counts):
        steps = (_step(each, count, fault) for each, count in zip(group, counts, strict=True))
        yield Edit(cost, tuple(dict.fromkeys(steps)))
    if all(common_multiple(each.value, fault) != each.value for each in group):
        steps = (_step(each, None, fault) for each in group)
        yield Edit(cost + (FIXED if all(counts) else 0.1), tuple(dict.fromkeys(steps)))


def _step(literal: Literal, count: Spelling | None, fault: Fault) -> Step:
    source, nodes = literal.source, [literal.node]
    # The cases of a parametrized test are one cause.
    if column := column_of(source, literal.node):
        sizes = ((each, integer(each)) for each in column.values)
        nodes = [each for each, n in sizes if each is literal.node or (n and common_multiple(n, fault) != n)]
    splices = tuple(_splice(literal, node, count, fault) for node in nodes)
    old = listed(f"`{source.segment(node)}`" for node in nodes)
    new = listed(f"`{splice.text}`" for splice in splices)
    what = f"`{literal.name}`" if literal.name and literal.axis is None else "This size"
    if isinstance(literal.node, ast.List):
        summary, what = f"repeat the list `{splices[0].text.removeprefix(' * ')}` times", "The list's length"
    else:
        summary = f"write {new} for {old}"
    fixed = listed(integer(node) or literal.value for node in nodes)
    return Step(
        Location(path=source.path, line=nodes[0].lineno),
        splices,
        summary,
        reason=f"{what} is fixed at {fixed}, whatever the device count.",
        caution="" if count else only_these(fault),
        imports=count.imports if count else (),
        at_import=source.function_of(literal.node) is None,
    )


def _splice(literal: Literal, node: ast.expr, count: Spelling | None, fault: Fault) -> Splice:
    source, value = literal.source, integer(node) or literal.value
    multiple = common_multiple(value, fault)
    if isinstance(node, ast.List):
        end = source.span(node)[1]
        return Splice(source.path, end, end, f" * {count.text if count else multiple // value}", node.lineno)
    if count is None:
        return source.replacing(node, str(multiple))
    return source.replacing(node, count.text if value == 1 else f"{source.segment(node)} * {count.text}")


def only_these(fault: Fault) -> str:
    return f"The size is still fixed: it divides by {listed(fault.counts)}, and not by every count."
