"""Reads a call: into the callee if the project defines it, and as a term if not."""

import ast
from collections.abc import Mapping, Sequence
from functools import cached_property

from bot.analysis.spans import span
from bot.rules.flow.builder import Closure, Frame
from bot.rules.flow.names import Names, declared_fields
from bot.rules.flow.symbols import Class, Module
from bot.rules.flow.terms import UNKNOWN_KEYWORDS, Function, Op, Term

MAX_DEPTH = 5
# A long function is followed only from nearby. Far off, it is seldom a helper and uses up the reading.
_LONG_LINES, _LONG_DEPTH = 80, 3
# Their function sees other shapes than their caller passes.
_MAPS = frozenset({"pmap", "shard_map", "smap", "vmap", "xmap"})
_SKIPS = frozenset({"skip", "skipTest", "xfail"})

# What other ranks send takes the place of what their first argument held.
_FILL_A_LIST = frozenset(
    {"broadcast_object_list", "scatter_object_list", "recv_object_list", "all_gather_object"}
)


class Calls(Names):
    @cached_property
    def _entered(self) -> set[Function]:
        return set()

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
            changed = self._mutated(callee.args[0], callee.name, args, keywords)
            if changed:
                self.assign(node.func.value, changed)
                return changed
        if callee.name in _FILL_A_LIST and (filled := [*node.args, *(word.value for word in node.keywords)]):
            self.assign(filled[0], self.unknown())
        return self.invoke(callee, args, keywords)

    def invoke(self, callee: Term, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
        if isinstance(callee.value, Closure):
            call = self.make(Op.CALL, *args, name=callee.name, keywords=keywords, value=callee.value.function)
            with self.during(call):
                result = self.follow(callee.value, args, keywords)
            return result.returned_by(call) if result else call
        if callee.op is Op.CLASS and isinstance(callee.value, Class):
            return self._construct(callee.value, args, keywords)
        if callee.is_call("partial") and callee.args:
            return self.invoke(callee.args[0], (*callee.args[1:], *args), {**callee.keywords, **keywords})
        if callee.op is Op.OBJECT and isinstance(callee.value, Class):
            for name in ("__call__", "forward"):
                if method := self.member(callee, self.symbols.lineage(callee.value), name):
                    return self.invoke(method, args, keywords)
        if callee.op is Op.CALL:
            applied = self.make(Op.APPLY, callee, *args, keywords=keywords)
            wraps = callee.name not in _MAPS and callee.args and callee.args[0].op in (Op.FUNCTION, Op.CALL)
            return self.invoke(callee.args[0], args, keywords) if wraps else applied
        receiver = callee.args if callee.op is Op.ATTRIBUTE else ()
        dotted = callee.value.name if isinstance(callee.value, Module) else ""
        return self._library(callee.name, dotted, (*receiver, *args), keywords)

    def follow(self, closure: Closure, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term | None:
        """What the function returns; None where the reading does not go in."""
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
        """Reads the inner functions that were only handed on, with nothing known of their arguments."""
        for closure in self.frame.closures:
            affordable = len(self.terms) < self.follows_until or len({f.path for f in self.stack}) <= 1
            if closure.function not in self._entered and affordable:
                with self.assuming(self.make(Op.TOLERATED)):
                    self.enter(closure, (), {}, defaults=False)

    def _bind(
        self, spec: ast.arguments, args: Sequence[Term], keywords: Mapping[str, Term], defaults: bool
    ) -> None:
        names = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
        only = [arg.arg for arg in spec.kwonlyargs]
        fallback = dict(zip(reversed(names), reversed(spec.defaults), strict=False))
        fallback |= {name: node for name, node in zip(only, spec.kw_defaults, strict=True) if node}
        given = {**dict(zip(names, args, strict=False)), **keywords}
        bound = {}
        for name in (*names, *only):
            value = given.pop(name, None)
            if name in fallback and value is None and defaults:
                value = self.read(fallback[name])
            elif name in fallback and value and not isinstance(fallback[name], ast.Constant):
                self.make(Op.OVERRIDE, self.read(fallback[name]), value.labelled(name))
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

    def _construct(self, cls: Class, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
        built = self.make(Op.OBJECT, self.unknown(), name=cls.node.name, value=cls)
        lineage = self.symbols.lineage(cls)
        if initializer := self.member(built, lineage, "__init__"):
            self.invoke(initializer, args, keywords)
            return built
        for name, value in {**dict(zip(declared_fields(lineage), args, strict=False)), **keywords}.items():
            self._set(built, name, value, default_from=built)
        for name in ("__post_init__", "setup"):
            if initializer := self.member(built, lineage, name):
                self.invoke(initializer, (), {})
        return built

    def _set(self, target: Term, name: str, value: Term, default_from: Term) -> None:
        self.make(Op.OVERRIDE, self.attribute(default_from, name), value.labelled(name))
        self.fields[target.key, name] = value.labelled(name)

    def _mutated(self, holder: Term, method: str, args: list[Term], keywords: dict[str, Term]) -> Term | None:
        """The list or dictionary as one of its methods leaves it."""
        if method in ("append", "extend") and len(args) == 1:
            kept = holder.args[-16:] if holder.op in (Op.TUPLE, Op.MANY) else (self.each(holder),)
            return self.make(Op.MANY, *kept, args[0] if method == "append" else self.each(args[0]))
        if method == "update" and holder.op is Op.DICT:
            return self.updated(holder, {**(args[0].keywords if args else {}), **keywords})
        return None

    def _library(self, name: str, dotted: str, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
        if known := self.arithmetic(name, args, keywords) or self._container(name, args, keywords):
            return known
        if name in _SKIPS and (dotted in ("pytest.skip", "pytest.xfail") or name == "skipTest"):
            return self.make(Op.SKIP)
        if name in ("map", "tree_map") and len(args) > 1 and args[0].op is Op.FUNCTION:
            leaves = [
                self.any_of(tree.parts) if tree.op in (Op.DICT, Op.TUPLE) else tree for tree in args[1:]
            ]
            return self.invoke(args[0], leaves if dotted else [self.each(arg) for arg in args[1:]], {})
        return self.make(Op.CALL, *args, name=name, keywords=keywords, value=dotted)

    def _container(self, name: str, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term | None:
        if name == "dict":
            return self.updated(args[0] if args else self.make(Op.DICT), keywords)
        if name == "slice" and 0 < len(args) <= 3 and (len(args) < 2 or args[1].op is not Op.TUPLE):
            none = self.constant(None)
            return self.make(Op.SLICE, *(*args, none)[:3] if args[1:] else (none, args[0], none))
        if name in ("replace", "_replace") and args and args[0].op is Op.OBJECT:
            copy = self.make(Op.OBJECT, self.unknown(), name=args[0].name, value=args[0].value)
            self.fields |= {(copy.key, f): v for (key, f), v in self.fields.items() if key == args[0].key}
            for field, value in keywords.items():
                self._set(copy, field, value, default_from=args[0])
            return copy
        if name in ("get", "pop", "setdefault") and len(args) > 1 and (key := args[1].text):
            if args[0].op is not Op.DICT or key not in args[0].keywords:
                whole = args[0].op is Op.DICT and not args[0].args
                return args[2].labelled(key) if whole and args[2:] else self.index(args[0], args[1])
            if args[2:]:
                self.make(Op.OVERRIDE, args[2], args[0].keywords[key])
            return args[0].keywords[key]
        return None
