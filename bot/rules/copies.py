"""Identical copies of a function: the same name and syntax tree, docstrings and comments aside."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from bot.analysis.codebase import Unreadable
from bot.analysis.spans import def_around
from bot.analysis.syntax import Def
from bot.model import Location
from bot.rules.definitions import Definitions
from bot.rules.flow.program import Program

_MAX_PARSED = 30


def copies(program: Program, location: Location) -> tuple[Location, ...]:
    """The same line in the other copies of the function around it."""
    with suppress(Unreadable):
        if function := def_around(program.codebase.tree(location.path), location.line):
            return tuple(copy for copy in places_of(program, function, location.line) if copy != location)
    return ()


def places_of(program: Program, function: Def, line: int) -> Iterator[Location]:
    """Where the program has this line of this function, which may come from another commit."""
    # The node that starts nearest above the line stands for it, since comments shift the lines.
    starts = [
        (start, -at)
        for at, node in enumerate(_nodes(function))
        if 0 < (start := getattr(node, "lineno", 0)) <= line
    ]
    position = -max(starts, default=(0, 0))[1]
    names = _rarest_names(_nodes(function))
    paths = program.mentioning(function.name, f"def {function.name}", *names)
    for path, twin in _twins(program, function, paths):
        yield Location(path=path, line=getattr([*_nodes(twin)][position], "lineno", twin.lineno))


def homes_of_copies(program: Program, functions: Iterable[Def], outside: str) -> set[str] | None:
    """The other files with a copy of any of many functions. None if too many would have to be parsed."""
    definitions = program.codebase.shared(Definitions)
    alike = {
        function: {*definitions.spelling(function.name, _words_below_def(function))} - {outside}
        for function in functions
        if any(path != outside for path in definitions.files(function.name))
    }
    if len(set().union(*alike.values())) > _MAX_PARSED:
        return None
    return {path for function, paths in alike.items() for path, _ in _twins(program, function, [*paths])}


def _twins(program: Program, function: Def, paths: Sequence[str]) -> Iterator[tuple[str, Def]]:
    outline = _outline(list(_nodes(function))) if paths else []
    for path in paths:
        with suppress(Unreadable):
            for other in program.defs(path).get(function.name, ()):
                if _outline(list(_nodes(other))) == outline:
                    yield path, other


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


def _rarest_names(nodes: Iterable[ast.AST]) -> list[str]:
    """Long names are rare. They keep a search for `__init__` or `forward` from parsing every file."""
    spelled = {getattr(node, "attr", None) or getattr(node, "id", "") for node in nodes}
    return sorted((name for name in spelled if name.isascii()), key=len, reverse=True)[:8]


def _words_below_def(function: Def) -> list[str]:
    nodes = [node for node in _nodes(function) if getattr(node, "lineno", 0) >= function.lineno]
    # What looks like the next function, and is only a string, would hide the names after it.
    if any("def " in node.value for node in nodes if type(node) is ast.Constant and type(node.value) is str):
        return []
    return _rarest_names(nodes)
