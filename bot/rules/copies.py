"""Finds copies of a function: those with the same name and code, docstrings and comments aside."""

import ast
from collections.abc import Iterator

from bot.analysis.changes import is_inert, same_code
from bot.analysis.codebase import Codebase
from bot.analysis.syntax import Def, last_name, walk_except
from bot.model import Location
from bot.rules.flow import Program


def copies_of(head: Codebase, location: Location) -> tuple[Location, ...]:
    function = head.function_at(location)
    places = places_of(head.shared(Program), function, location.line) if function else ()
    return tuple(place for place in places if place != location)


def places_of(program: Program, function: Def, line: int) -> Iterator[Location]:
    """Finds this line of this function in each of its copies. The function may come from another commit."""
    # Comments shift lines, so the line is identified by the first node of the nearest line that is not below.
    starts = [getattr(node, "lineno", 0) for node in _nodes(function)]
    position = starts.index(nearest) if (nearest := max(each for each in starts if each <= line)) else 0
    for path in files_that_may_copy(program, function):
        for other in program.defs(path).get(function.name, ()):
            if same_code(other, function):
                yield Location(path, getattr(_nodes(other)[position], "lineno", other.lineno))


def files_that_may_copy(program: Program, function: Def) -> list[str]:
    """Searches the files' text. The longest names keep a search for `forward` from finding every file."""
    names = sorted(filter(str.isascii, {*map(last_name, _nodes(function))}), key=len, reverse=True)
    return program.mentioning(function.name, f"def {function.name}", *names[:8])


def _nodes(function: Def) -> list[ast.AST]:
    return walk_except([function], is_inert)
