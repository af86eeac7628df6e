"""Identical copies of a function: the same name and syntax tree, docstrings and comments aside."""

import ast
from collections.abc import Iterator
from contextlib import suppress

from bot.change.codebase import Unreadable
from bot.model import Location
from bot.rules.flow.program import Program
from bot.rules.flow.terms import Def
from bot.rules.spans import def_around


def copies(program: Program, location: Location) -> tuple[Location, ...]:
    """The same line in the other copies of the function around it."""
    with suppress(Unreadable):
        if function := def_around(program.codebase.tree(location.path), location.line):
            return tuple(copy for copy in places_of(program, function, location.line) if copy != location)
    return ()


def places_of(program: Program, function: Def, line: int) -> Iterator[Location]:
    """Where the program has this line of this function, which may come from another commit."""
    nodes = list(_nodes(function))
    outline = _outline(nodes)
    # The node that starts nearest above the line stands for it, since comments shift the lines.
    starts = [
        (start, -at) for at, node in enumerate(nodes) if 0 < (start := getattr(node, "lineno", 0)) <= line
    ]
    position = -max(starts, default=(0, 0))[1]
    for path in program.mentioning(f"def {function.name}", *_rarest_names(nodes)):
        with suppress(Unreadable):
            for other in ast.walk(program.codebase.tree(path)):
                if isinstance(other, Def) and other.name == function.name:
                    others = list(_nodes(other))
                    if _outline(others) == outline:
                        yield Location(path=path, line=getattr(others[position], "lineno", other.lineno))


def _nodes(function: Def) -> Iterator[ast.AST]:
    queue: list[ast.AST] = [function]
    for node in queue:
        yield node
        queue += (child for child in ast.iter_child_nodes(node) if not _is_docstring(child))


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _outline(nodes: list[ast.AST]) -> list[object]:
    return [(type(node), *(_field(value) for _, value in ast.iter_fields(node))) for node in nodes]


def _field(value: object) -> object:
    """Children are in the outline themselves, so only their number is kept."""
    if isinstance(value, list):
        return [_field(item) for item in value if not (isinstance(item, ast.AST) and _is_docstring(item))]
    return ast.AST if isinstance(value, ast.AST) else (type(value), value)


def _rarest_names(nodes: list[ast.AST]) -> list[str]:
    """Long names are rare. They keep a search for `__init__` or `forward` from parsing every file."""
    spelled = {getattr(node, "attr", None) or getattr(node, "id", "") for node in nodes}
    return sorted((name for name in spelled if name.isascii()), key=len, reverse=True)[:8]
