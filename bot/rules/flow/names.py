"""Resolves variables, imports and attributes."""

import ast
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

from bot.analysis.syntax import Def
from bot.rules.flow.blocks import Blocks
from bot.rules.flow.builder import Closure, Frame
from bot.rules.flow.symbols import Binding, Class, Imported, Module, decorators
from bot.rules.flow.terms import Function, Op, Term


class Names(Blocks):
    @abstractmethod
    def invoke(self, callee: Term, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term: ...

    @cached_property
    def _globals(self) -> dict[tuple[str, str], Term | None]:
        return {}

    @cached_property
    def _pending(self) -> set[Binding]:
        return set()

    def lookup(self, name: str) -> Term:
        frame: Frame | None = self.frame
        while frame:
            if name in frame.variables:
                return frame.variables[name]
            frame = frame.outer
        return self.top_level(self.frame.path, name) or self.make(Op.EXTERNAL, name=name, value=name)

    def top_level(self, path: str, name: str) -> Term | None:
        if (path, name) not in self._globals:
            # A name that is defined through itself finds nothing.
            self._globals[path, name] = None
            found = self.symbols.top_level(path, name)
            if found and not all(isinstance(one.node, ast.expr) for one in found if isinstance(one, Binding)):
                found = found[-1:]
            if found and isinstance(found[0], Imported):
                self._globals[path, name] = self.imported(found[0])
            elif found:
                term = self.any_of([self.bound(one) for one in found if isinstance(one, Binding)])
                # A global that starts as None is set somewhere else.
                self._globals[path, name] = (self.unknown(name) if term.is_none else term).labelled(name)
        return self._globals[path, name]

    def imported(self, source: Imported) -> Term:
        module = self.make(Op.MODULE, name=source.module.name.rpartition(".")[2], value=source.module)
        return self.attribute(module, source.member) if source.member else module

    def bound(self, binding: Binding, owner: Class | None = None, receiver: Term | None = None) -> Term:
        path, node = binding
        if isinstance(node, ast.ClassDef):
            return self.make(Op.CLASS, name=node.name, value=Class(path, node))
        if binding in self._pending:
            return self.unknown()
        self._pending.add(binding)
        with self.inside(Frame(path)):
            self.conditions = self.within = ()
            if isinstance(node, Def):
                closure = Closure(Function(path, node), None, owner, receiver)
                term = self.decorated(node, self.make(Op.FUNCTION, name=node.name, value=closure))
            else:
                term = self.read(node)
        self._pending.remove(binding)
        return term

    def attribute(self, base: Term, name: str) -> Term:
        if (base.key, name) in self.fields:
            return self.fields[base.key, name]
        found = None
        if base.op is Op.MODULE and isinstance(base.value, Module):
            file = self.symbols.file(base.value)
            found = file and self.top_level(file, name)
            return found or self.make(Op.MODULE, name=name, value=base.value.child(name))
        if isinstance(base.value, Class):
            found = self.member(base, self.symbols.lineage(base.value), name)
        elif base.is_call("super") and self.frame.owner and self.frame.receiver:
            found = self.member(self.frame.receiver, self.symbols.lineage(self.frame.owner)[1:], name)
        return found or self.make(Op.ATTRIBUTE, base, name=name)

    def member(self, receiver: Term, classes: Sequence[Class], name: str) -> Term | None:
        if not (found := self.symbols.member(classes, name)):
            return None
        owner, binding = found
        if not isinstance(binding.node, Def):
            # Whoever built the object that is being read may have replaced the default of a field.
            if receiver.name == "self" and name in declared_fields(classes):
                return None
            value = self.field_default(binding).labelled(name)
            inherited = self.symbols.member(classes[classes.index(owner) + 1 :], name)
            if inherited:
                self.make(Op.OVERRIDE, self.field_default(inherited[1]), value)
            return value
        kinds = decorators(binding.node)
        unbound = "staticmethod" in kinds or (receiver.op is Op.CLASS and "classmethod" not in kinds)
        method = self.bound(binding, owner, None if unbound else receiver)
        return self.invoke(method, (), {}) if kinds & {"property", "cached_property"} else method

    def field_default(self, binding: Binding) -> Term:
        term = self.bound(binding)
        if not term.is_call("field", "Field"):
            return term
        if factory := term.keywords.get("default_factory"):
            return self.invoke(factory, (), {})
        return term.keywords.get("default") or self.unknown()


def declared_fields(classes: Sequence[Class]) -> list[str]:
    """The annotated names in the bodies of a class and its ancestors, as a dataclass orders them."""
    declared = (
        node for cls in reversed(classes) for node in cls.node.body if isinstance(node, ast.AnnAssign)
    )
    return list(dict.fromkeys(node.target.id for node in declared if isinstance(node.target, ast.Name)))
