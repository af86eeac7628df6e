"""Recognises a failed assertion about elapsed time, which devices that share the cores cannot judge."""

import ast
import re
from collections.abc import Iterator

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import dotted_name, nodes_of
from bot.diagnose.fixed_sizes import assertion_at
from bot.probe.names import is_test_code
from bot.run.failure import Failure

_CLOCK = re.compile(r"timeit(\.\w+)?|(time\.)?(time|perf_counter|process_time)(_ns)?|time\.monotonic(_ns)?")


def is_about_time(failure: Failure, head: Codebase) -> bool:
    if failure.type != "AssertionError" or not failure.frames or not is_test_code(failure.frames[-1].path):
        return False
    place = failure.frames[-1]
    function, checked = head.function_at(place), assertion_at(place, head)
    if not function or not checked:
        return False
    flows, timed = [*_flows(function)], set[str]()
    while new := {name for names, value in flows if _is_timed(value, timed) for name in names} - timed:
        timed |= new
    return _is_timed(checked, timed)


def _is_timed(node: ast.AST, timed: set[str]) -> bool:
    called = (".".join(dotted_name(each.func)) for each in nodes_of(ast.Call, node))
    return any(map(_CLOCK.fullmatch, called)) or any(each.id in timed for each in nodes_of(ast.Name, node))


def _flows(function: ast.AST) -> Iterator[tuple[set[str], ast.AST]]:
    """Yields each value with the variables that it goes into."""
    for node in ast.walk(function):
        match node:
            case (
                ast.Assign([target], value)
                | ast.AugAssign(target, _, value)
                | ast.For(target, value)
                | ast.Call(ast.Attribute(target, "append"), [value])
            ):
                yield {each.id for each in nodes_of(ast.Name, target)}, value
