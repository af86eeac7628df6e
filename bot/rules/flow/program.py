"""The traces of a codebase, each starting from one function."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import PurePosixPath

from bot.change.codebase import Codebase, Unreadable
from bot.model import Location
from bot.rules.flow.builder import Closure, TooLarge
from bot.rules.flow.calls import FOLLOWED_TERMS, Calls
from bot.rules.flow.symbols import Binding, Class, Symbols, decorators, statements
from bot.rules.flow.terms import Def, Function, Op, Term, Trace
from bot.rules.spans import span

_INITIALIZERS = ("__init__", "__post_init__", "setUpClass", "setup_class", "setUp", "setup_method", "setup")


class Program:
    def __init__(self, codebase: Codebase) -> None:
        self.codebase = codebase
        self._symbols = Symbols(codebase)
        self.trace = lru_cache(maxsize=256)(self._trace)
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
        reading = _Reading(self._symbols, path)
        try:
            if function:
                reading.start(function, self.functions(path)[function])
            else:
                reading.block(self.codebase.tree(path).body)
                reading.enter_uncalled()
        except (TooLarge, RecursionError):
            what = f"`{function.name}`" if function else "the code at its top level"
            raise Unreadable(f"{what} is too large or too deeply nested for the rules") from None
        return Trace(path, function, tuple(reading.terms), len(reading.terms) <= FOLLOWED_TERMS)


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


class _Reading(Calls):
    def start(self, function: Function, owner: Class | None) -> None:
        receiver = None
        if owner and "staticmethod" not in decorators(function.node):
            receiver = self._prepared(owner, function)
        arguments = self._test_arguments(function, owner) if function.name.startswith("test") else {}
        self.enter(Closure(function, None, owner, receiver), (), arguments, defaults=False)

    def _prepared(self, owner: Class, function: Function) -> Term:
        """`self`, as the methods that run before any other leave it."""
        receiver = self.make(Op.OBJECT, name="self", value=owner)
        for name in _INITIALIZERS:
            if name == function.name:
                break
            found = self.symbols.member(self.symbols.lineage(owner), name)
            if found and isinstance(node := found[1].node, Def):
                closure = Closure(Function(found[1].path, node), None, found[0], receiver)
                self.enter(closure, (), {}, defaults=False)
        return receiver

    def _test_arguments(self, test: Function, owner: Class | None) -> dict[str, Term]:
        """Reads the marks of a test, and returns what its parameters and fixtures pass to it."""
        nodes = [*getattr(test.node, "decorator_list", ()), *(owner.node.decorator_list if owner else ())]
        marks = [self.read(node) for node in nodes]
        if shared := self.top_level(test.path, "pytestmark"):
            marks += shared.args if shared.op is Op.TUPLE else [shared]
        names = [arg.arg for arg in test.node.args.args[bool(owner) :]]
        arguments: dict[str, Term] = {}
        for mark in marks:
            self._skip_by(mark)
            arguments |= self._parameters(mark, names)
        return {**self._fixtures(test.path, [n for n in names if n not in arguments], 0), **arguments}

    def _skip_by(self, mark: Term) -> None:
        if mark.name in ("skipif", "skipIf", "skipUnless", "xfail", "expectedFailure", "skip"):
            condition = mark.argument(0, "condition")
            if condition and mark.name == "skipUnless":
                condition = self.operator("not", condition)
            with self.assuming(*[condition] if condition else []):
                self.make(Op.SKIP)

    def _parameters(self, mark: Term, names: list[str]) -> dict[str, Term]:
        if mark.is_call("parametrize") and len(mark.args) > 1 and mark.args[1].op is Op.TUPLE:
            listed, rows = mark.args[0], mark.args[1].args
            texts = [str(term.value) for term in listed.args] or str(listed.value).split(",")
            names = [text.strip() for text in texts]
        elif mark.is_call("parameters"):
            rows = mark.args
        else:
            return {}
        columns: dict[str, list[Term]] = {}
        for row in rows:
            cells = row.args if row.op is Op.TUPLE and len(names) > 1 else (row,)
            for name, cell in row.keywords.items() if row.op is Op.DICT else zip(names, cells, strict=False):
                columns.setdefault(name, []).append(cell)
        return {name: self.any_of(cells) for name, cells in columns.items() if name in names}

    def _fixtures(self, path: str, names: list[str], depth: int) -> dict[str, Term]:
        values = {}
        for name in names[:8] if depth < 3 else ():
            found: Binding | None = self.symbols.fixture(path, name)
            if found and isinstance(found.node, Def):
                needs = self._fixtures(path, [arg.arg for arg in found.node.args.args], depth + 1)
                if value := self.follow(Closure(Function(found.path, found.node)), (), needs):
                    yields = any(isinstance(node, ast.Yield) for node in ast.walk(found.node))
                    values[name] = self.each(value) if yields else value
        return values
