"""Gives the term for a name or an attribute, from wherever the project defines it."""

import ast
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy

from bot.analysis.resolver import ClassRef, Definition, Imported, ModuleRef, Resolver
from bot.analysis.syntax import Def, decorators
from bot.rules.flow.builder import Closure, Frame
from bot.rules.flow.statements import StatementReader
from bot.rules.flow.terms import FunctionRef, Op, Term


class NameReader(StatementReader):
    def __init__(self, resolver: Resolver, path: str) -> None:
        super().__init__(path)
        self.resolver = resolver
        self._globals: dict[tuple[str, str], Term | None] = {}
        self._pending: set[Definition] = set()

    @abstractmethod
    def invoke(self, callee: Term, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term: ...

    def lookup(self, name: str) -> Term:
        frame: Frame | None = self.frame
        while frame:
            if name in frame.variables:
                if conditions := self._assigned_if.get(frame.variables[name]):
                    self.make(Op.UNBOUND, *conditions, name=name)
                    return copy(frame.variables[name])
                return frame.variables[name]
            frame = frame.outer
        return self.top_level(self.frame.path, name) or self.make(Op.EXTERNAL, name=name, value=name)

    def top_level(self, path: str, name: str) -> Term | None:
        if (path, name) not in self._globals:
            # A name that is defined through itself finds nothing.
            self._globals[path, name] = None
            found = self.resolver.top_level(path, name)
            if any(isinstance(one.node, Def | ast.ClassDef) for one in found if isinstance(one, Definition)):
                found = found[-1:]
            if found and isinstance(found[0], Imported):
                self._globals[path, name] = self.imported(found[0])
            elif found:
                term = self.any_of([self.bound(one) for one in found if isinstance(one, Definition)])
                # A global that starts as None is set somewhere else.
                self._globals[path, name] = (self.unknown(name) if term.is_none else term).labelled(name)
        return self._globals[path, name]

    def imported(self, source: Imported) -> Term:
        module = self.make(Op.MODULE, name=source.module.name.rpartition(".")[2], value=source.module)
        return self.attribute(module, source.member) if source.member else module

    def bound(self, binding: Definition, owner: ClassRef | None = None, receiver: Term | None = None) -> Term:
        path, node = binding
        if isinstance(node, ast.ClassDef):
            return self.make(Op.CLASS, name=node.name, value=ClassRef(path, node))
        if binding in self._pending:
            return self.unknown()
        self._pending.add(binding)
        with self.inside(Frame(path)):
            self.conditions = self.within = ()
            if isinstance(node, Def):
                closure = Closure(FunctionRef(path, node), None, owner, receiver)
                term = self.decorated(node, self.make(Op.FUNCTION, name=node.name, value=closure))
            else:
                term = self.read(node)
        self._pending.remove(binding)
        return term

    def attribute(self, base: Term, name: str) -> Term:
        if (base.key, name) in self.fields:
            return self.fields[base.key, name]
        found = None
        if base.op is Op.MODULE and isinstance(base.value, ModuleRef):
            file = self.resolver.file(base.value)
            found = file and self.top_level(file, name)
            return found or self.make(Op.MODULE, name=name, value=base.value.child(name))
        if isinstance(base.value, ClassRef):
            found = self.member(base, self.resolver.ancestry(base.value), name)
        elif base.is_call("super") and self.frame.owner and self.frame.receiver:
            found = self.member(self.frame.receiver, self.resolver.ancestry(self.frame.owner)[1:], name)
        return found or self.make(Op.ATTRIBUTE, base, name=name)

    def member(self, receiver: Term, classes: Sequence[ClassRef], name: str) -> Term | None:
        if not (found := self.resolver.member(classes, name)):
            return None
        owner, binding = found
        if not isinstance(binding.node, Def):
            # Whoever built `self` may have replaced the default of a field.
            if receiver.name == "self" and name in declared_fields(classes):
                return None
            value = self.field_default(binding).labelled(name)
            inherited = self.resolver.member(classes[classes.index(owner) + 1 :], name)
            if inherited:
                self.make(Op.OVERRIDE, self.field_default(inherited[1]), value)
            return value
        kinds = decorators(binding.node)
        unbound = "staticmethod" in kinds or (receiver.op is Op.CLASS and "classmethod" not in kinds)
        method = self.bound(binding, owner, None if unbound else receiver)
        return self.invoke(method, (), {}) if kinds & {"property", "cached_property"} else method

    def field_default(self, binding: Definition) -> Term:
        term = self.bound(binding)
        if not term.is_call("field", "Field"):
            return term
        if factory := term.keywords.get("default_factory"):
            return self.invoke(factory, (), {})
        return term.keywords.get("default") or self.unknown()


def declared_fields(classes: Sequence[ClassRef]) -> list[str]:
    """The annotated names in the bodies of a class and its ancestors, as a dataclass orders them."""
    nodes = (node for cls in reversed(classes) for node in cls.node.body)
    declared = (node for node in nodes if isinstance(node, ast.AnnAssign))
    return list(dict.fromkeys(node.target.id for node in declared if isinstance(node.target, ast.Name)))
