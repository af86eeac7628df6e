"""Walks the syntax of a function and records a term for each value, as an interpreter would compute it.

This part makes calls, and steps into the project's own functions.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from bot.analysis.resolver import ClassRef, ModuleRef, Resolver
from bot.analysis.syntax import defaults_of, span
from bot.probe.names import is_test_code
from bot.rules.flow import library
from bot.rules.flow.builder import Closure, Frame
from bot.rules.flow.names import NameReader, declared_fields
from bot.rules.flow.terms import CHOICES, UNKNOWN_KEYWORDS, FunctionRef, Op, Term
from bot.rules.frameworks import FILL_A_LIST, MAPS

# Once a function has added this many terms, its calls are no longer followed. A script builds its models
# before it trains them, so outside the tests its constructors may add as many again.
FOLLOWED_TERMS = 3000
MAX_DEPTH = 5
# A long function is followed only from nearby. Far off, it is seldom a helper and uses up the terms.
_LONG_LINES, _LONG_DEPTH = 80, 3


class Tracer(NameReader):
    def __init__(self, resolver: Resolver, path: str) -> None:
        super().__init__(resolver, path)
        self.follows_until = FOLLOWED_TERMS
        self._for_constructors = 0 if is_test_code(path) else FOLLOWED_TERMS
        self._in_constructors, self._is_constructing = 0, False
        self._entered: set[FunctionRef] = set()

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
            with self._constructing():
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
        spared = 0 if self._is_constructing else min(self._in_constructors, self._for_constructors)
        is_costly = len(self.terms) - spared > self.follows_until
        if closure.function in self.stack or len(self.stack) >= depth or is_costly:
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

    @contextmanager
    def _constructing(self) -> Iterator[None]:
        is_inner, self._is_constructing, before = self._is_constructing, True, len(self.terms)
        yield
        self._is_constructing = is_inner
        self._in_constructors += 0 if is_inner else len(self.terms) - before

    def _construct(self, cls: ClassRef, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
        built = self.make(Op.OBJECT, self.unknown(), name=cls.node.name, value=cls)
        ancestry = self.resolver.ancestry(cls)
        if initializer := self.member(built, ancestry, "__init__"):
            self.invoke(initializer, args, keywords)
            return built
        for name, value in {**dict(zip(declared_fields(ancestry), args, strict=False)), **keywords}.items():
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
        text = args[0].text if name == "format" and args else None
        if text and (cut := self._slice_in_text(text, [*args[1:], *keywords.values()])):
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
