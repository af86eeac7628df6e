"""The traces of a codebase, each starting from one function."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePosixPath

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.spans import all_statements, statements_around
from bot.analysis.syntax import Def
from bot.model import Location
from bot.rules.flow.builder import TooLarge
from bot.rules.flow.reading import INITIALIZERS, Instance, Reading
from bot.rules.flow.symbols import Class, Symbols, decorators, imports, statements
from bot.rules.flow.terms import Function
from bot.rules.flow.trace import Stretch, Trace


class Program:
    def __init__(self, codebase: Codebase) -> None:
        self.codebase = codebase
        self.symbols = Symbols(codebase)
        self.trace = lru_cache(maxsize=32)(self._trace)
        self._instance = lru_cache(maxsize=4)(self._initialized)
        self.functions = lru_cache(maxsize=None)(self._functions)
        self.defs = lru_cache(maxsize=None)(self._defs)
        self._spelled = lru_cache(maxsize=None)(_names_in)
        self._holding = lru_cache(maxsize=None)(self._find_holding)

    def calling(self, path: str, name: str) -> Iterator[Function]:
        """The functions of a file that spell the name."""
        return (function for function in self.functions(path) if name in self._spelled(function))

    def trace_at(self, location: Location) -> Trace:
        """The trace of the function or method that holds the line."""
        around = statements_around(self.codebase.tree(location.path), location.line)
        holders = (Function(location.path, node) for node in around if isinstance(node, Def))
        return self.trace(location.path, next((f for f in holders if f in self.functions(f.path)), None))

    def mentioning(self, name: str, *others: str) -> list[str]:
        """The Python files whose bytes hold all the names. It spares parsing the rest."""
        needles, sources = [other.encode() for other in others], self.codebase.sources
        return [path for path in self._holding(name.encode()) if all(n in sources[path] for n in needles)]

    def _find_holding(self, needle: bytes) -> list[str]:
        return [path for path, content in self.codebase.sources.items() if needle in content]

    def _functions(self, path: str) -> dict[Function, Class | None]:
        return dict(_defined(path, self.codebase.tree(path).body, None))

    def _defs(self, path: str) -> dict[str, list[Def]]:
        """By name, inner functions included."""
        found = defaultdict(list)
        for node in all_statements(self.codebase.tree(path)):
            if isinstance(node, Def):
                found[node.name].append(node)
        return dict(found)

    def _trace(self, path: str, function: Function | None) -> Trace:
        reading = Reading(self.symbols, path)
        try:
            with self.symbols.noting() as asked:
                instance = self._read(reading, path, function)
        except (TooLarge, RecursionError):
            what = f"`{function.name}`" if function else "the code at its top level"
            raise Unreadable(f"{what} is too large or too deeply nested for the rules") from None
        shared = (instance.made,) if instance else ()
        start = len(instance.made.terms) if instance else 0
        own = Stretch(reading.terms[start:], asked, start)
        return Trace(path, function, (*shared, own), len(reading.terms) <= reading.follows_until)

    def _read(self, reading: Reading, path: str, function: Function | None) -> Instance | None:
        """Returns the object that the reading starts from, if it is of a method."""
        if function is None:
            reading.block(self.codebase.tree(path).body)
            reading.enter_uncalled()
            return None
        owner, instance = self.functions(path)[function], None
        if owner and "staticmethod" not in decorators(function.node):
            before = takewhile(lambda name: name != function.name, INITIALIZERS)
            instance = self._instance(owner, tuple(before))
        reading.start(function, owner, instance)
        return instance

    def _initialized(self, owner: Class, initializers: tuple[str, ...]) -> Instance:
        return Reading(self.symbols, owner.path).initialize(owner, initializers)

    def imported_by(self, path: str) -> Iterator[str]:
        """The project's files that this one imports."""
        for node in all_statements(self.codebase.tree(path)):
            for _, (module, member) in (
                imports(path, node) if isinstance(node, ast.Import | ast.ImportFrom) else ()
            ):
                yield from filter(None, map(self.symbols.file, (module, module.child(member))))


def is_test_file(path: str) -> bool:
    name = PurePosixPath(path).stem
    return name.startswith("test_") or name.endswith(("_test", "_tests")) or name == "conftest"


def _names_in(function: Function) -> set[str]:
    return {getattr(node, "attr", None) or getattr(node, "id", "") for node in ast.walk(function.node)}


def _defined(
    path: str, body: Sequence[ast.AST], owner: Class | None
) -> Iterator[tuple[Function, Class | None]]:
    for node in statements(body):
        if isinstance(node, Def):
            yield Function(path, node), owner
        elif isinstance(node, ast.ClassDef):
            yield from _defined(path, node.body, Class(path, node))
