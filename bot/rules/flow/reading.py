"""Where a reading starts: what is known of `self`, and of the arguments of a test."""

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bot.analysis.syntax import Def
from bot.rules.flow.builder import FOLLOWED_TERMS, Closure
from bot.rules.flow.calls import Calls
from bot.rules.flow.symbols import Binding, Class
from bot.rules.flow.terms import Function, Op, Term
from bot.rules.flow.trace import Stretch

INITIALIZERS = ("__init__", "__post_init__", "setUpClass", "setup_class", "setUp", "setup_method", "setup")


class Instance(NamedTuple):
    """`self`, as the methods that run before any other leave it."""

    receiver: Term
    made: Stretch
    fields: Mapping[tuple[int, str], Term]


class Reading(Calls):
    def initialize(self, owner: Class, initializers: Sequence[str]) -> Instance:
        with self.symbols.noting() as asked:
            receiver = self._initialized(owner, initializers)
        return Instance(receiver, Stretch(self.terms, asked), self.fields)

    def _initialized(self, owner: Class, initializers: Sequence[str]) -> Term:
        receiver = self.make(Op.OBJECT, name="self", value=owner)
        lineage = self.symbols.lineage(owner)
        # Only a parent may use the attributes that this class overrides.
        for name in self.symbols.attributes(owner) if lineage[1:] else ():
            self.member(receiver, lineage, name)
        for name in initializers:
            found = self.symbols.member(lineage, name)
            if found and isinstance(node := found[1].node, Def):
                closure = Closure(Function(found[1].path, node), None, found[0], receiver)
                self.enter(closure, (), {}, defaults=False)
        return receiver

    def start(self, function: Function, owner: Class | None, instance: Instance | None) -> None:
        if instance:
            self.terms, self.fields = list(instance.made.terms), dict(instance.fields)
            self.follows_until = len(self.terms) + FOLLOWED_TERMS
        arguments = self._test_arguments(function, owner) if function.name.startswith("test") else {}
        receiver = instance.receiver if instance else None
        self.enter(Closure(function, None, owner, receiver), (), arguments, defaults=False)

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
