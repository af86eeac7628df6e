"""Finds copies of a function: those with the same name and code, docstrings and comments aside."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from bot.analysis.changes import is_inert, same_code
from bot.analysis.codebase import Codebase
from bot.analysis.syntax import Def, def_around, last_name, walk_except
from bot.model import Location
from bot.rules.flow import Program

_MAX_PARSED = 30
_DEF = re.compile(rb"def ([\w\x80-\xff]+)")


def copies_of(head: Codebase, location: Location) -> tuple[Location, ...]:
    function = def_around(head.tree_or_empty(location.path), location.line)
    places = places_of(head.shared(Program), function, location.line) if function else ()
    return tuple(place for place in places if place != location)


def places_of(program: Program, function: Def, line: int) -> Iterator[Location]:
    """Finds this line of this function in each of its copies. The function may come from another commit."""
    nodes = _nodes(function)
    # Comments shift lines, so the line is identified by the first node of the last line that is not below it.
    starts = [getattr(node, "lineno", 0) for node in nodes]
    position = starts.index(last) if (last := max(start for start in starts if start <= line)) else 0
    for path in program.mentioning(function.name, f"def {function.name}", *_rarest_names(nodes)):
        for copy in _copies_in(program, path, function):
            yield Location(path, getattr(_nodes(copy)[position], "lineno", copy.lineno))


def files_with_copies(program: Program, functions: Iterable[Def], outside: str) -> set[str] | None:
    """Finds the other files with a copy of any of the functions. None if too many would need parsing."""
    index = program.codebase.shared(_DefIndex)
    alike = {
        function: index.files_holding(function.name, _words_below_def(function)) - {outside}
        for function in functions
        if any(path != outside for path in index.files[function.name.encode()])
    }
    if len(set().union(*alike.values())) > _MAX_PARSED:
        return None
    return {path for each, paths in alike.items() for path in paths if _copies_in(program, path, each)}


def _copies_in(program: Program, path: str, function: Def) -> list[Def]:
    return [other for other in program.defs(path).get(function.name, ()) if same_code(other, function)]


def _nodes(function: Def) -> list[ast.AST]:
    return walk_except([function], is_inert)


def _rarest_names(nodes: Iterable[ast.AST]) -> list[str]:
    """Picks the longest names. They keep a search for `__init__` or `forward` from parsing every file."""
    return sorted(filter(str.isascii, {*map(last_name, nodes)}), key=len, reverse=True)[:8]


def _words_below_def(function: Def) -> list[str]:
    nodes = [node for node in _nodes(function) if getattr(node, "lineno", 0) >= function.lineno]
    # A string that holds "def " could end the text that `_DefIndex` searches too early.
    if any("def " in node.value for node in nodes if type(node) is ast.Constant and type(node.value) is str):
        return []
    return _rarest_names(nodes)


class _DefIndex:
    """Finds where functions are defined by scanning the text, with no parsing."""

    def __init__(self, codebase: Codebase) -> None:
        self._sources = codebase.sources
        self.files: dict[bytes, list[str]] = defaultdict(list)
        for path, content in self._sources.items():
            for name in {*_DEF.findall(content)}:
                self.files[name].append(path)
        self._texts = cache(self._cut_out)

    def files_holding(self, name: str, words: Sequence[str]) -> set[str]:
        texts = self._texts(name)
        for word in map(str.encode, words):
            texts = [(path, text) for path, text in texts if word in text]
        return {path for path, _ in texts}

    def _cut_out(self, name: str) -> list[tuple[str, bytes]]:
        opening, texts = re.compile(rb"def %s(?![\w\x80-\xff])" % re.escape(name.encode())), []
        for path in self.files[name.encode()]:
            content = self._sources[path]
            for found in opening.finditer(content):
                start = found.start()
                margin = content[content.rfind(b"\n", 0, start) + 1 : start]
                end = content.find(b"\n" + margin + b"def ", start)
                texts.append((path, content[start : end if end > 0 else None]))
        return texts
