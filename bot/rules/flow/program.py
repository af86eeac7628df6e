"""The functions of a codebase and their traces."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import takewhile
from typing import NamedTuple

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.resolver import ClassRef, Resolver, imported_by
from bot.analysis.syntax import (
    Def,
    all_statements,
    decorators,
    last_name,
    scope_statements,
    statements_around,
)
from bot.model import Location
from bot.probe.names import is_test_code
from bot.rules.flow.builder import Closure, TooManyTerms
from bot.rules.flow.pytest_inputs import arguments_of_test
from bot.rules.flow.terms import FunctionRef, Op, Term
from bot.rules.flow.trace import Segment, Trace
from bot.rules.flow.tracer import FOLLOWED_TERMS, Tracer
from bot.rules.frameworks import FRAMEWORKS

_INITIALIZERS = ("__init__", "__post_init__", "setUpClass", "setup_class", "setUp", "setup_method", "setup")
_MAX_CALLING_FILES = 20


class _Instance(NamedTuple):
    """`self`, as its initializers leave it."""

    receiver: Term
    segment: Segment
    fields: Mapping[tuple[int, str], Term]


class Program:
    def __init__(self, codebase: Codebase) -> None:
        self.codebase = codebase
        # The rules know these packages by their names, also in a repository that holds their source.
        self.resolver = Resolver(codebase, external={*FRAMEWORKS, "numpy"})
        self.trace = lru_cache(maxsize=32)(self._trace)
        self.functions = cache(lambda path: dict(_defined(path, codebase.tree(path).body, None)))
        self.defs = cache(self._defs)
        self._instance = lru_cache(maxsize=4)(self._initialize)
        self._naming = cache(self._functions_by_name_used)
        self._holding = cache(lambda word: [path for path, text in codebase.sources.items() if word in text])

    def owner(self, function: FunctionRef | None) -> ClassRef | None:
        return self.functions(function.path)[function] if function else None

    def calling(self, path: str, name: str) -> Sequence[FunctionRef]:
        return self._naming(path).get(name, ())

    def _functions_by_name_used(self, path: str) -> dict[str, list[FunctionRef]]:
        found = defaultdict(list)
        for function in self.functions(path):
            for name in set(map(last_name, ast.walk(function.node))):
                found[name].append(function)
        return found

    def callers(self, function: FunctionRef | None) -> Iterator[Trace]:
        """The traces of the functions outside the tests that may call this one."""
        if function is None:
            return
        files = [path for path in self.mentioning(function.name) if not is_test_code(path)]
        for path in files if len(files) <= _MAX_CALLING_FILES else [function.path]:
            with suppress(Unreadable):
                yield from self.traces(f for f in self.calling(path, function.name) if f != function)

    def traces(self, functions: Iterable[FunctionRef]) -> Iterator[Trace]:
        """Leaves out the functions that are too large to trace."""
        for function in functions:
            with suppress(Unreadable):
                yield self.trace(function.path, function)

    def trace_at(self, location: Location) -> Trace:
        around = statements_around(self.codebase.tree(location.path), location.line)
        holders = (FunctionRef(location.path, node) for node in around if isinstance(node, Def))
        return self.trace(location.path, next((f for f in holders if f in self.functions(f.path)), None))

    def mentioning(self, name: str, *others: str) -> list[str]:
        """The Python files whose text holds all the names. No file is parsed for this."""
        words, sources = [other.encode() for other in others], self.codebase.sources
        return [path for path in self._holding(name.encode()) if all(word in sources[path] for word in words)]

    def imported_files(self, path: str) -> Iterator[str]:
        for node in all_statements(self.codebase.tree_or_empty(path)):
            for _, (module, member) in imported_by(path, node):
                yield from filter(None, map(self.resolver.file, (module, module.child(member))))

    def _defs(self, path: str) -> dict[str, list[Def]]:
        found = defaultdict(list)
        for node in all_statements(self.codebase.tree_or_empty(path)):
            if isinstance(node, Def):
                found[node.name].append(node)
        return dict(found)

    def _trace(self, path: str, function: FunctionRef | None) -> Trace:
        tracer, shared = Tracer(self.resolver, path), []
        try:
            with self.resolver.recording() as lookups:
                if function:
                    shared = self._trace_function(tracer, function)
                else:
                    tracer.block(self.codebase.tree(path).body)
                    tracer.enter_uncalled()
        except (TooManyTerms, RecursionError):
            what = f"`{function.name}`" if function else "the code at its top level"
            raise Unreadable(f"{what} is too large or too deeply nested for the rules") from None
        start = sum(len(segment.terms) for segment in shared)
        own = Segment(tracer.terms[start:], lookups, start)
        return Trace(path, function, (*shared, own), len(tracer.terms) <= tracer.follows_until)

    def _trace_function(self, tracer: Tracer, function: FunctionRef) -> list[Segment]:
        """Returns the segment that a method shares with the rest of its class: that of the initializers."""
        owner, receiver, shared = self.owner(function), None, []
        if owner and "staticmethod" not in decorators(function.node):
            earlier = takewhile(lambda name: name != function.name, _INITIALIZERS)
            receiver, segment, fields = self._instance(owner, tuple(earlier))
            tracer.terms, tracer.fields, shared = list(segment.terms), dict(fields), [segment]
            tracer.follows_until = len(tracer.terms) + FOLLOWED_TERMS
        arguments = arguments_of_test(tracer, function, owner) if function.name.startswith("test") else {}
        tracer.enter(Closure(function, None, owner, receiver), (), arguments, defaults=False)
        return shared

    def _initialize(self, owner: ClassRef, initializers: tuple[str, ...]) -> _Instance:
        tracer = Tracer(self.resolver, owner.path)
        with self.resolver.recording() as lookups:
            receiver = tracer.make(Op.OBJECT, name="self", value=owner)
            ancestry = self.resolver.ancestry(owner)
            # A literal that overrides a parent's attribute is read even if only the parent uses it.
            for name, (*_, last) in self.resolver.names_in(owner).items() if ancestry[1:] else ():
                if isinstance(last[1], ast.Constant):
                    tracer.member(receiver, ancestry, name)
            for cls, (path, node) in filter(None, (self.resolver.member(ancestry, n) for n in initializers)):
                if isinstance(node, Def):
                    closure = Closure(FunctionRef(path, node), None, cls, receiver)
                    tracer.enter(closure, (), {}, defaults=False)
        # Other methods count on from a 0.
        for (key, name), first in tracer.fields.items():
            if key == receiver.key and first.integer == 0:
                tracer.fields[key, name] = tracer.counting(first, name)
        return _Instance(receiver, Segment(tracer.terms, lookups), tracer.fields)


def _defined(
    path: str, body: Sequence[ast.AST], owner: ClassRef | None
) -> Iterator[tuple[FunctionRef, ClassRef | None]]:
    for node in scope_statements(body):
        if isinstance(node, Def):
            yield FunctionRef(path, node), owner
        elif isinstance(node, ast.ClassDef):
            yield from _defined(path, node.body, ClassRef(path, node))
