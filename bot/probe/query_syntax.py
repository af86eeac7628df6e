"""Reads the statement that asks for the devices, to see whether it learns their number."""

import ast
from enum import IntEnum
from functools import cache

from .source import around_line

_LISTS = ("devices", "local_devices")
_ASKING = (*_LISTS, "device_count", "local_device_count")
_ALIKE_ON_ALL = ("platform", "device_kind")
_SKIPS = ("skipif", "skipIf", "skipUnless")


class Learnt(IntEnum):
    NOTHING = 0
    WHETHER_TO_SKIP = 1
    THE_COUNT = 2


@cache
def learnt_at(filename: str, line: int) -> Learnt:
    """Says what this line learns. A form that is not recognised is taken to learn the count."""
    try:
        found = list(_calls(around_line(filename, line), line, ()))
    except (SyntaxError, ValueError, RecursionError):
        return Learnt.THE_COUNT
    return max((_learnt(call, around) for call, around in found), default=Learnt.THE_COUNT)


def _calls(
    node: ast.AST, line: int, around: tuple[ast.AST, ...]
) -> list[tuple[ast.Call, tuple[ast.AST, ...]]]:
    """Finds the queries on this line, each with the nodes around it, innermost first."""
    found = []
    if (
        isinstance(node, ast.Call)
        and _name(node) in _ASKING
        and node.lineno <= line <= (node.end_lineno or 0)
    ):
        found.append((node, around))
    for child in ast.iter_child_nodes(node):
        if (getattr(child, "end_lineno", None) or line) >= line and _start(child) <= line:
            found += _calls(child, line, (node, *around))
    return found


def _start(node: ast.AST) -> int:
    return min(getattr(each, "lineno", 0) for each in (node, *getattr(node, "decorator_list", ())))


def _name(node: ast.AST) -> str:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _learnt(call: ast.Call, around: tuple[ast.AST, ...]) -> Learnt:
    if _name(call) in _LISTS and _ignores_length(around):
        return Learnt.NOTHING
    if _name(call) not in _LISTS and _asks_for_any(around[0]):
        return Learnt.NOTHING
    return Learnt.WHETHER_TO_SKIP if any(_name(node) in _SKIPS for node in around) else Learnt.THE_COUNT


def _asks_for_any(user: ast.AST) -> bool:
    """Whether the count is only told from 0, as in `device_count() > 0`."""
    match user:
        case ast.Compare(ops=[ast.Gt() | ast.Eq() | ast.NotEq()], comparators=[ast.Constant(value=0)]):
            return True
        case ast.Compare(ops=[ast.GtE() | ast.Lt()], comparators=[ast.Constant(value=1)]):
            return True
    return isinstance(user, ast.If)


def _ignores_length(around: tuple[ast.AST, ...]) -> bool:
    match around:
        case [ast.Subscript(slice=ast.Constant(value=0)), *_] | [ast.Expr(), *_]:
            return True
        case [ast.Assign(targets=[ast.Name(id="_")]), *_]:
            return True
        case [ast.Assign(targets=[ast.Tuple(elts=[ast.Name(), ast.Starred(value=ast.Name(id="_"))])]), *_]:
            return True
        case [ast.comprehension(target=ast.Name(id=device)), loop, user, *_]:
            nodes = list(ast.walk(loop))
            uses = sum(isinstance(node, ast.Name) and node.id == device for node in nodes)
            alike = [f"{device}.{name}" for name in _ALIKE_ON_ALL]
            harmless = sum(isinstance(node, ast.Attribute) and ast.unparse(node) in alike for node in nodes)
            is_reduced = isinstance(loop, ast.SetComp) or _name(user) in ("any", "all", "set")
            return is_reduced and uses == harmless + 1
    return False
