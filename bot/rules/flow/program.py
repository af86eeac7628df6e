"""The traces of a codebase, each starting from one function."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import PurePosixPath

from bot.change.codebase import Codebase, Unreadable
from bot.model import Location
from bot.rules.flow.builder import TooLarge
from bot.rules.flow.reading import INITIALIZERS, Instance, Reading
from bot.rules.flow.symbols import Class, Symbols, decorators, imports, statements
from bot.rules.flow.terms import Def, Function, Trace
from bot.rules.spans import span


class Program:
    def __init__(self, codebase: Codebase) -> None:
        self.codebase = codebase
        self._symbols = Symbols(codebase)
        self.trace = lru_cache(maxsize=32)(self._trace)
        self._instance = lru_cache(maxsize=4)(self._initialized)
        self.functions = lru_cache(maxsize=None)(self._functions)

    def calling(self, path: str, name: str) -> Iterator[Function]:
        """The functions of a file that spell the name."""
        for function in self.functions(path):
            spelled = (
                getattr(node, "attr", None) or getattr(node, "id", "") for node in ast.walk(function.node)
            )
            if name in spelled:
                yield function

    def trace_at(self, location: Location) -> Trace:
        """The trace of the function or method that holds the line."""
        holders = (f for f in self.functions(location.path) if location.line in span(f.node))
        return self.trace(location.path, next(holders, None))

    def mentioning(self, *names: str) -> list[str]:
        """The Python files whose bytes hold all the names. It spares parsing the rest."""
        needles = [name.encode() for name in names]
        return [path for path, content in self._contents.items() if all(n in content for n in needles)]

    @cached_property
    def _contents(self) -> dict[str, bytes]:
        contents = {}
        for path in sorted(self.codebase.paths):
            if path.endswith(".py"):
                with suppress(Unreadable):
                    contents[path] = self.codebase.read(path)
        return contents

    def _functions(self, path: str) -> dict[Function, Class | None]:
        return dict(_defined(path, self.codebase.tree(path).body, None))

    def _trace(self, path: str, function: Function | None) -> Trace:
        reading = Reading(self._symbols, path)
        try:
            if function is None:
                reading.block(self.codebase.tree(path).body)
                reading.enter_uncalled()
            elif (owner := self.functions(path)[function]) and "staticmethod" not in decorators(
                function.node
            ):
                before = takewhile(lambda name: name != function.name, INITIALIZERS)
                reading.start(function, owner, self._instance(owner, tuple(before)))
            else:
                reading.start(function, owner, None)
        except (TooLarge, RecursionError):
            what = f"`{function.name}`" if function else "the code at its top level"
            raise Unreadable(f"{what} is too large or too deeply nested for the rules") from None
        return Trace(path, function, tuple(reading.terms), len(reading.terms) <= reading.follows_until)

    def _initialized(self, owner: Class, initializers: tuple[str, ...]) -> Instance:
        return Reading(self._symbols, owner.path).initialize(owner, initializers)

    def imported_by(self, path: str) -> Iterator[str]:
        """The project's files that this one imports."""
        for node in ast.walk(self.codebase.tree(path)):
            for _, (module, member) in (
                imports(path, node) if isinstance(node, ast.Import | ast.ImportFrom) else ()
            ):
                yield from filter(None, map(self._symbols.file, (module, module.child(member))))


def is_test_file(path: str) -> bool:
    name = PurePosixPath(path).stem
    return name.startswith("test_") or name.endswith(("_test", "_tests")) or name == "conftest"


def _defined(
    path: str, body: Sequence[ast.AST], owner: Class | None
) -> Iterator[tuple[Function, Class | None]]:
    for node in statements(body):
        if isinstance(node, Def):
            yield Function(path, node), owner
        elif isinstance(node, ast.ClassDef):
            yield from _defined(path, node.body, Class(path, node))
