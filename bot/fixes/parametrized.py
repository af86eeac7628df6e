"""Finds the values that a decorator gives to one parameter of a test."""

import ast
from dataclasses import dataclass

from bot.analysis.syntax import Def, constant_text, integer, last_name
from bot.fixes.source import SourceFile


@dataclass(frozen=True)
class Column:
    name: str
    # The place in a shape, where each value is one.
    axis: int | None
    values: tuple[ast.expr, ...]


def column_of(source: SourceFile, node: ast.expr) -> Column | None:
    """Finds the numbers that have the same position as this one in the other cases."""
    function = source.statement_of(node)
    call = next((each for each in source.ancestors(node) if isinstance(each, ast.Call)), None)
    if not isinstance(function, Def | ast.ClassDef) or call is None or call not in function.decorator_list:
        return None
    for name, values in _columns(call, function):
        if node in values:
            return Column(name, None, tuple(values))
        shapes = [each.elts for each in values if isinstance(each, ast.Tuple | ast.List)]
        for axis in (shape.index(node) for shape in shapes if node in shape):
            return Column(name, axis, tuple(shape[axis] for shape in shapes if shape[axis:]))
    return None


def _columns(call: ast.Call, function: Def | ast.ClassDef) -> list[tuple[str, list[ast.expr]]]:
    own = [each.arg for each in function.args.args if each.arg != "self"] if isinstance(function, Def) else []
    match last_name(call), call.args:
        case "parametrize", [texts, cases, *_]:
            names, rows = " ".join(map(constant_text, _items(texts))).replace(",", " ").split(), _items(cases)
        case (("parameters" | "named_parameters" | "expand") as kind, [*rows]):
            rows = rows[0].elts if len(rows) == 1 and isinstance(rows[0], ast.List) else rows
            names = ["", *own] if kind == "named_parameters" else own
        case _:
            lists = ((each.arg or "", each.value) for each in call.keywords)
            return [(function.name if name == "params" else name, _items(cases)) for name, cases in lists]
    cells = [[row] if len(names) == 1 and (integer(row) or call.args[1:]) else _items(row) for row in rows]
    return [(name, [row[at] for row in cells if row[at:]]) for at, name in enumerate(names)]


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
