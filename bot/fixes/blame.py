"""Decides whether the library or the test is at fault when the library splits a test's data unevenly.

A rounder size makes the test pass either way, so this is read from the code and not from a run.
"""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bot.analysis.syntax import def_around, integer, last_name, nodes_of, span, statements_around
from bot.fixes.context import EditContext
from bot.fixes.counting import mentions_count
from bot.fixes.edits import drop_override
from bot.fixes.literals import literals, names_a_size
from bot.fixes.protected import is_protected
from bot.fixes.source import SourceFile
from bot.model import Kind, Location
from bot.probe.names import words
from bot.rules.frameworks import COUNT_QUERIES, DEVICE_LISTINGS

_ALL_DEVICES = (*COUNT_QUERIES, *DEVICE_LISTINGS)
_CUTS = ("array_split", "tensor_split", "chunk", "batched")


@dataclass(frozen=True)
class Blame:
    """A library that uses all devices without being asked to, and does not say which sizes it needs."""

    location: Location
    # Why it seems meant to take any size. If empty, either side may be at fault.
    evidence: str = ""


def blame(context: EditContext) -> Blame | None:
    """Returns the library's line, or None if whoever chose the size is responsible."""
    if context.kind is not Kind.INDIVISIBLE or any(context.in_test(at.path) for at in context.trail[-1:]):
        return None
    takers = _taking_all_devices(_library(context))
    if not takers or _asks_for_devices(context) or _is_refused(context) or any(drop_override.edits(context)):
        return None
    near = _taking_all_devices(_before_failure(context))
    return Blame((near or (*takers[:1], *context.trail)[-1:])[0], next(_evidence(context), ""))


def _taking_all_devices(nodes: Iterable[tuple[SourceFile, ast.expr]]) -> list[Location]:
    calls = ((source, node) for source, node in nodes if isinstance(node, ast.Call))
    return [source.location(node) for source, node in calls if last_name(node) in _ALL_DEVICES]


def _library(context: EditContext) -> Iterator[tuple[SourceFile, ast.expr]]:
    return (each for each in context.code.nodes(ast.expr) if not context.in_test(each[0].path))


def _before_failure(context: EditContext) -> Iterator[tuple[SourceFile, ast.expr]]:
    """Yields the expressions that precede the failure in the library's frames, the nearest first."""
    for place in (each for each in reversed(context.trail) if not context.in_test(each.path)):
        source = context.source(place.path)
        if function := def_around(source.tree, place.line):
            end = span(statements_around(source.tree, place.line)[-1])[-1]
            nodes = (each for each in nodes_of(ast.expr, function) if each.lineno <= end)
            yield from ((source, node) for node in sorted(nodes, key=lambda node: -node.lineno))


def _asks_for_devices(context: EditContext) -> bool:
    return any(
        (mentions_count(node) or "mesh" in words(last_name(node))) and not is_protected(source, node, context)
        for source, node in context.code.nodes(ast.expr)
        if context.in_test(source.path) and isinstance(node, ast.Name | ast.Attribute)
    )


def _is_refused(context: EditContext) -> bool:
    """Whether the library's own check failed, which tells its callers what it needs."""
    for place in context.trail[-1:]:
        match statements_around(context.source(place.path).tree, place.line):
            case [*_, ast.Raise() | ast.Assert()]:
                return True
            case [*_, ast.Expr(value=call)]:
                return bool({"assert", "check", "validate"} & set(words(last_name(call))))
    return False


def _evidence(context: EditContext) -> Iterator[str]:
    in_tests = (each for each in literals(context) if context.in_test(each.source.path))
    given = [each for each in in_tests if each.value == context.size]
    # Another option may have the same value by chance, so it must be a size, and be read on the way.
    read = {last_name(node) for _, node in _before_failure(context)}
    for name in dict.fromkeys(each.name for each in given if each.name in read and each.axis is None):
        if names_a_size(name) and (default := _failing_default(name, context)) is not None:
            yield f"its own default, `{name}={default}`, does not divide either"
    # Batches are padded and cut along their first axis.
    for source, node in _before_failure(context) if context.axis in (0, None) else ():
        if isinstance(node, ast.Call) and "pad" in words(last_name(node)) and mentions_count(node):
            yield f"its padding at {source.path}:{node.lineno} does not make the size divide"
        elif context.size and not given and _cuts_batches(source, node):
            yield f"it cuts the batch that does not divide itself, at {source.path}:{node.lineno}"


def _failing_default(name: str, context: EditContext) -> int | None:
    """Finds a default that fails at the same counts, unless the library multiplies it by the count."""
    for _, node in _library(context):
        is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
        if is_product and name in map(last_name, ast.walk(node)) and mentions_count(node):
            return None
    units = (each for each in context.code.parts if not context.in_test(each.source.path))
    sizes = (integer(default) for unit in units if (default := unit.parameters.get(name)))
    return next((size for size in sizes if size and all(size % count for count in context.failing)), None)


def _cuts_batches(source: SourceFile, node: ast.expr) -> bool:
    if not isinstance(node, ast.Call) or mentions_count(node):
        return False
    is_looped = getattr(source.parents[node], "iter", None) is node
    return last_name(node) in _CUTS or (last_name(node) == "range" and len(node.args) == 3 and is_looped)
