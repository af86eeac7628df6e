"""Walks the syntax of a function and records a term for each value, as an interpreter would compute it.

This part resolves names, and steps into the project's own functions.
"""

import ast
from collections.abc import Mapping, Sequence
from copy import copy

from bot.analysis.resolver import ClassRef, Definition, Imported, ModuleRef, Resolver
from bot.analysis.syntax import Def, decorators, defaults_of, span
from bot.rules.flow import library
from bot.rules.flow.builder import Closure, Frame
from bot.rules.flow.statements import StatementReader
from bot.rules.flow.terms import CHOICES, UNKNOWN_KEYWORDS, FunctionRef, Op, Term
from bot.rules.frameworks import FILL_A_LIST, MAPS

# Once a function has added this many terms, its calls are no longer followed.
FOLLOWED_TERMS = 3000
MAX_DEPTH = 5
# A long function is followed only from nearby. Far off, it is seldom a helper and uses up the terms.
_LONG_LINES, _LONG_DEPTH = 80, 3


class Tracer(StatementReader):
    def __init__(self, resolver: Resolver, path: str) -> None:
        super().__init__(path)
        self.resolver = resolver
        self.follows_until = FOLLOWED_TERMS
        self._globals: dict[tuple[str, str], Term | None] = {}
        self._pending: set[Definition] = set()
        self._entered: set[FunctionRef] = set()

    # Names and attributes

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
            if receiver.name == "self" and name in _declared_fields(classes):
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

    # Calls

    def call(self, node: ast.Call) -> Term:
        callee = self.read(node.func)
        args, _ = self.items(node.args)
        keywords: dict[str, Term] = {}
        for keyword in node.keywords:
            value = self.read(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = value
            elif value.op is Op.DICT:
                keywords |= value.keywords
            if not keyword.arg and callee.op is Op.MODULE and (value.op is not Op.DICT or value.args):
                keywords[UNKNOWN_KEYWORDS] = value
        if isinstance(node.func, ast.Attribute) and callee.op is Op.ATTRIBUTE:
            changed = library.mutated(self, callee.args[0], callee.name, args, keywords)
            if changed:
                self.assign(node.func.value, changed)
                return changed
        if callee.name in FILL_A_LIST and (filled := [*node.args, *(word.value for word in node.keywords)]):
            self.assign(filled[0], self.unknown())
        return self.invoke(callee, args, keywords)

    def invoke(self, callee: Term, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
        if isinstance(callee.value, Closure):
            call = self.make(Op.CALL, *args, name=callee.name, keywords=keywords, value=callee.value.function)
            with self.during(call):
                result = self.follow(callee.value, args, keywords)
            return result.returned_by(call) if result else call
        if callee.op is Op.CLASS and isinstance(callee.value, ClassRef):
            return self._construct(callee.value, args, keywords)
        if callee.is_call("partial") and callee.args:
            return self.invoke(callee.args[0], (*callee.args[1:], *args), {**callee.keywords, **keywords})
        if callee.op is Op.OBJECT and isinstance(callee.value, ClassRef):
            for name in ("__call__", "forward"):
                if method := self.member(callee, self.resolver.ancestry(callee.value), name):
                    return self.invoke(method, args, keywords)
        if callee.op is Op.CALL:
            applied = self.make(Op.APPLY, callee, *args, keywords=keywords)
            wraps = callee.name not in MAPS and callee.args and callee.args[0].op in (Op.FUNCTION, Op.CALL)
            return self.invoke(callee.args[0], args, keywords) if wraps else applied
        if callee.op in CHOICES:
            return self.make(Op.APPLY, callee, *args, keywords=keywords)
        receiver = callee.args if callee.op is Op.ATTRIBUTE else ()
        dotted = callee.value.name if isinstance(callee.value, ModuleRef) else ""
        return self._library(callee.name, dotted, (*receiver, *args), keywords)

    def follow(self, closure: Closure, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term | None:
        """Steps into a function and returns its result. None if it is recursive, too deep or too costly."""
        depth = _LONG_DEPTH if len(span(closure.function.node)) > _LONG_LINES else MAX_DEPTH
        if closure.function in self.stack or len(self.stack) >= depth or len(self.terms) > self.follows_until:
            return None
        return self.enter(closure, args, keywords)

    def enter(
        self, closure: Closure, args: Sequence[Term], keywords: Mapping[str, Term], defaults: bool = True
    ) -> Term:
        function, outer, owner, receiver = closure
        self._entered.add(function)
        frame = Frame(function.path, outer, owner, receiver)
        with self.inside(frame):
            self.stack += (function,)
            self.line, known = function.node.lineno, len(self.conditions)
            self._bind(function.node.args, (receiver, *args) if receiver else args, keywords, defaults)
            with self.assuming():
                if isinstance(function.node.body, list):
                    self.block(function.node.body)
                else:
                    frame.returns.append(self.make(Op.RETURN, self.read(function.node.body)))
            self.enter_uncalled()
            return self._result(frame, known)

    def enter_uncalled(self) -> None:
        """Reads the inner functions that were passed on and never called, with unknown arguments."""
        for closure in self.frame.closures:
            affordable = len(self.terms) < self.follows_until or len({f.path for f in self.stack}) <= 1
            if closure.function not in self._entered and affordable:
                with self.assuming(self.make(Op.TOLERATED)):
                    self.enter(closure, (), {}, defaults=False)

    def _bind(
        self, spec: ast.arguments, args: Sequence[Term], keywords: Mapping[str, Term], defaults: bool
    ) -> None:
        names = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
        given = {**dict(zip(names, args, strict=False)), **keywords}
        bound = {}
        for name, default in defaults_of(spec).items():
            value = given.pop(name, None)
            if default and value is None and defaults:
                value = self.read(default)
            elif default and value and not isinstance(default, ast.Constant):
                self.make(Op.OVERRIDE, self.read(default), value.labelled(name))
            bound[name] = (value or self.unknown(name)).labelled(name)
        if spec.vararg:
            bound[spec.vararg.arg] = self.make(Op.TUPLE, *args[len(names) :]) if defaults else self.unknown()
        if spec.kwarg:
            bound[spec.kwarg.arg] = self.updated(self.make(Op.DICT) if defaults else self.unknown(), given)
        self.frame.variables = bound

    def _result(self, frame: Frame, known: int) -> Term:
        if frame.yields:
            return self.make(Op.MANY, *frame.yields)
        if not frame.returns:
            return self.constant(None)
        result = frame.returns[-1].args[0]
        for returned in reversed(frame.returns[:-1]):
            condition = self.operator("and", *returned.site.conditions[known:] or [self.unknown()])
            result = self.either(condition, returned.args[0], result)
        return result

    def _construct(self, cls: ClassRef, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
        built = self.make(Op.OBJECT, self.unknown(), name=cls.node.name, value=cls)
        ancestry = self.resolver.ancestry(cls)
        if initializer := self.member(built, ancestry, "__init__"):
            self.invoke(initializer, args, keywords)
            return built
        for name, value in {**dict(zip(_declared_fields(ancestry), args, strict=False)), **keywords}.items():
            self._set(built, name, value, default_from=built)
        for name in ("__post_init__", "setup"):
            if initializer := self.member(built, ancestry, name):
                self.invoke(initializer, (), {})
        return built

    def _set(self, target: Term, name: str, value: Term, default_from: Term) -> None:
        self.make(Op.OVERRIDE, self.attribute(default_from, name), value.labelled(name))
        self.fields[target.key, name] = value.labelled(name)

    def _library(self, name: str, dotted: str, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
        for model in (library.division, library.container):
            if known := model(self, name, args, keywords):
                return known
        if (
            name == "format"
            and args
            and (cut := self._slice_in_text(args[0].text or "", [*args[1:], *keywords.values()]))
        ):
            return cut
        if name == "getattr" and args[1:] and (attribute := args[1].text):
            with self.assuming(*[self.make(Op.TOLERATED) for _ in args[2:]]):
                return self.attribute(args[0], attribute)
        if dotted in ("pytest.skip", "pytest.xfail") or name == "skipTest":
            return self.make(Op.SKIP)
        if name in ("replace", "_replace") and args and args[0].op is Op.OBJECT:
            changed = self.make(Op.OBJECT, self.unknown(), name=args[0].name, value=args[0].value)
            self.fields |= {(changed.key, f): v for (key, f), v in self.fields.items() if key == args[0].key}
            for field, value in keywords.items():
                self._set(changed, field, value, default_from=args[0])
            return changed
        if name in ("map", "tree_map") and len(args) > 1 and args[0].op is Op.FUNCTION:
            leaves = [self.any_of(arg.parts) if arg.op in (Op.DICT, Op.TUPLE) else arg for arg in args[1:]]
            return self.invoke(args[0], leaves if dotted else [self.each(arg) for arg in args[1:]], {})
        return self.make(Op.CALL, *args, name=name, keywords=keywords, value=dotted)


def _declared_fields(classes: Sequence[ClassRef]) -> list[str]:
    """The annotated names in the bodies of a class and its ancestors, as a dataclass orders them."""
    nodes = (node for cls in reversed(classes) for node in cls.node.body)
    declared = (node for node in nodes if isinstance(node, ast.AnnAssign))
    return list(dict.fromkeys(node.target.id for node in declared if isinstance(node.target, ast.Name)))
