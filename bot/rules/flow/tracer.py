"""Walks the syntax of a function and records a term for each value, as an interpreter would compute it.

It takes both arms of a branch, goes through a loop once, and steps into the project's own functions.
"""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial

from bot.analysis.resolver import ClassRef, Definition, Imported, ModuleRef, Resolver, imported_by
from bot.analysis.syntax import Def, all_statements, constant_text, decorators, defaults_of, last_name, span
from bot.rules.flow import library
from bot.rules.flow.builder import Closure, Frame, TermBuilder
from bot.rules.flow.terms import CHOICES, COLLECTIONS, UNKNOWN_KEYWORDS, FunctionRef, Op, Term
from bot.rules.frameworks import FILL_A_LIST, MAPS

# Once a function has added this many terms, its calls are no longer followed.
FOLLOWED_TERMS = 3000
MAX_DEPTH = 5
# A long function is followed only from nearby. Far off, it is seldom a helper and uses up the terms.
_LONG_LINES, _LONG_DEPTH = 80, 3
_TEXT_SLICE = re.compile(r"^\S*\[(\{\w*\}|%[ds])%*:(\{\w*\}|%[ds])%*\]$")
_PLAIN = (ast.Assign, ast.Expr, ast.AnnAssign, ast.AugAssign, ast.Assert)
_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.BitOr: "|", ast.USub: "neg", ast.Not: "not", ast.And: "and", ast.Or: "or", ast.Eq: "==", ast.Is: "==",
    ast.NotEq: "!=", ast.IsNot: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.In: "in",
    ast.NotIn: "not in",
}  # fmt: skip


class Tracer(TermBuilder):
    def __init__(self, resolver: Resolver, path: str) -> None:
        super().__init__(path)
        self.resolver = resolver
        self.follows_until = FOLLOWED_TERMS
        self._globals: dict[tuple[str, str], Term | None] = {}
        self._pending: set[Definition] = set()
        self._entered: set[FunctionRef] = set()
        # The conditions under which a variable was assigned, by a copy of its value that only it holds.
        self._assigned_if: dict[Term, tuple[Term, ...]] = {}

    # Expressions

    def read(self, node: ast.expr | None) -> Term:
        if node is None:
            return self.constant(None)
        before, self.line = self.line, node.lineno
        # The commonest go first, and without `match`: this is where the rules spend their time.
        if type(node) is ast.Name:
            term = self.lookup(node.id)
        elif type(node) is ast.Attribute:
            term = self.attribute(self.read(node.value), node.attr)
        elif type(node) is ast.Constant:
            term = self.constant(node.value)
        elif type(node) is ast.Call:
            term = self.call(node)
        else:
            term = self._operation(node) or self._collection(node) or self._other(node)
        self.line = before
        return term

    def closure(self, node: Def | ast.Lambda) -> Term:
        closure = Closure(FunctionRef(self.frame.path, node), self.frame, self.frame.owner)
        self.frame.closures.append(closure)
        return self.make(Op.FUNCTION, name=closure.function.name, value=closure)

    def iterate(self, target: ast.expr, source: ast.expr) -> Term:
        loop = self.make(Op.LOOP, self.read(source))
        self.assign(target, self.each(loop.args[0]))
        return loop

    def binary(self, operator: ast.AST, left: Term, right: Term) -> Term:
        if isinstance(operator, ast.Mod) and (cut := self._slice_in_text(left.text or "", right.args)):
            return cut
        if isinstance(operator, ast.BitOr) and right.op is Op.DICT:
            return self.updated(left, right.keywords)
        return self.operator(_SYMBOLS.get(type(operator), type(operator).__name__), left, right)

    def _operation(self, node: ast.expr) -> Term | None:
        match node:
            case ast.BinOp():
                return self.binary(node.op, self.read(node.left), self.read(node.right))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
                return self.constant(-number)
            case ast.UnaryOp():
                return self.operator(_SYMBOLS.get(type(node.op), "~"), self.read(node.operand))
            case ast.BoolOp():
                return self.operator(_SYMBOLS[type(node.op)], *self._short_circuit(node))
            case ast.Compare():
                sides = [self.read(side) for side in (node.left, *node.comparators)]
                links = [self.binary(op, sides[at], sides[at + 1]) for at, op in enumerate(node.ops)]
                return links[0] if len(links) == 1 else self.operator("and", *links)
            case ast.IfExp():
                condition = self.read(node.test)
                with self.assuming(condition):
                    one = self.read(node.body)
                with self.assuming(self.operator("not", condition)):
                    other = self.read(node.orelse)
                return self.either(condition, one, other)
        return None

    def _short_circuit(self, node: ast.BoolOp) -> list[Term]:
        operands = [self.read(node.values[0])]
        with self.assuming():
            for value in node.values[1:]:
                last = operands[-1]
                self.conditions += (last if isinstance(node.op, ast.And) else self.operator("not", last),)
                operands.append(self.read(value))
        return operands

    def _collection(self, node: ast.expr) -> Term | None:
        match node:
            case ast.Tuple() | ast.List() | ast.Set():
                items, exact = self.items(node.elts)
                return self.make(Op.TUPLE if exact else Op.MANY, *items)
            case ast.Subscript():
                return self.index(self.read(node.value), self.read(node.slice))
            case ast.Slice():
                return self.make(Op.SLICE, self.read(node.lower), self.read(node.upper), self.read(node.step))
            case ast.Dict():
                return self._dictionary(node)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._comprehension(node.generators, node.elt)
            case ast.DictComp():
                return self._comprehension(node.generators, node.value)
        return None

    def items(self, nodes: list[ast.expr]) -> tuple[list[Term], bool]:
        items: list[Term] = []
        exact = True
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.read(node))
            elif (spread := self.read(node.value)).op is Op.TUPLE and len(spread.args) < 16:
                items += spread.args
            else:
                items.append(self.each(spread))
                exact = False
        return items, exact

    def _dictionary(self, node: ast.Dict) -> Term:
        result = self.make(Op.DICT)
        entries: dict[str, Term] = {}
        for key, value in zip(node.keys, map(self.read, node.values), strict=True):
            if isinstance(key, ast.Constant):
                entries[str(key.value)] = value
            elif key is None and value.op is Op.DICT:
                result, entries = self.updated(self.updated(result, entries), value.keywords), {}
        return self.updated(result, entries)

    def _comprehension(self, loops: list[ast.comprehension], element: ast.expr) -> Term:
        before, within = self.frame.variables, self.within
        self.frame.variables = dict(before)
        with self.assuming():
            for loop in loops:
                self.within += (self.iterate(loop.target, loop.iter),)
                for condition in loop.ifs:
                    self.conditions += self.make(Op.TEST, self.read(condition)).args
            item = self.read(element)
        result = self.make(Op.MANY, item)
        self.frame.variables, self.within = before, within
        return result

    def _slice_in_text(self, text: str, bounds: Sequence[Term]) -> Term | None:
        """Reads `train[{}:{}]` as the slice that a dataset library will make of it."""
        if len(bounds) < 2 or not _TEXT_SLICE.search(text):
            return None
        return self.index(self.unknown(), self.make(Op.SLICE, *bounds[-2:], self.constant(None)))

    def _other(self, node: ast.expr) -> Term:
        match node:
            case ast.JoinedStr([*_, ast.FormattedValue(low), _, ast.FormattedValue(high), _] as parts) if (
                _TEXT_SLICE.search(text := "".join(constant_text(each) or "{}" for each in parts))
            ):
                return self._slice_in_text(text, [self.read(low), self.read(high)]) or self.unknown()
            case ast.JoinedStr([*head, ast.Constant(str(text)), ast.FormattedValue(number)]):
                # `f"cuda:{rank}"` and `f"{kind}:{rank}"` name a device. Other text is of no use to a rule.
                if text.endswith(":") and " " not in text and len(head) < 2:
                    fields = (self.read(each.value) for each in head if isinstance(each, ast.FormattedValue))
                    kind = next(fields, None) or self.constant(text)
                    return self.make(Op.CALL, kind, self.read(number), name="format")
            case ast.Lambda():
                return self.closure(node)
            case ast.NamedExpr():
                self.assign(node.target, self.read(node.value))
                return self.lookup(node.target.id)
            case ast.Await():
                return self.read(node.value)
            case ast.Yield():
                self.frame.yields.append(self.read(node.value))
            case ast.YieldFrom():
                self.frame.yields.append(self.each(self.read(node.value)))
        return self.unknown()

    # Statements

    def block(self, body: Sequence[ast.stmt]) -> bool:
        """Reads statements. Returns True if control does not reach their end."""
        for node in body:
            self.line = node.lineno
            if isinstance(node, _PLAIN):
                self._assignment(node)
            elif self._compound(node) or self._exit(node):
                return True
            else:
                self._definition(node)
        return False

    def assign(self, target: ast.expr, value: Term) -> None:
        match target:
            case ast.Name():
                self.frame.variables[target.id] = value.labelled(target.id)
            case ast.Attribute():
                owner = self.read(target.value)
                slot, value = (owner.key, target.attr), value.labelled(target.attr)
                if owner.op is Op.CALL:
                    self.make(Op.STORE, owner, name=target.attr)
                if slot in self.fields:
                    self.make(Op.OVERRIDE, self.fields[slot], value)
                self.fields[slot] = value
            case ast.Tuple() | ast.List():
                self._unpack(target.elts, value)
            case ast.Subscript(value=holder, slice=ast.Constant(value=str(key))):
                self.assign(holder, self.updated(self.read(holder), {key: value}))
            case ast.Subscript(value=holder):
                self.read(target.slice)
                if (old := self.read(holder)).op in COLLECTIONS or old.is_operator("*"):
                    self.assign(holder, self.make(Op.MANY, self.each(old), value))

    def decorated(self, node: Def, function: Term) -> Term:
        """Applies the decorators. `@partial(jit, ...)` and `@jit(...)` both give `jit(function, ...)`."""
        for decorator in map(self.read, reversed(node.decorator_list)):
            named = decorator.args[0] if decorator.is_call("partial") and decorator.args else decorator
            function = self.make(Op.CALL, function, name=named.name, keywords=decorator.keywords)
        return function

    def _unpack(self, targets: list[ast.expr], value: Term) -> None:
        shift = 0
        for position, target in enumerate(targets):
            if isinstance(target, ast.Starred):
                self.assign(target.value, self.unknown())
                shift = len(targets)
            else:
                number = self.constant(position - shift)
                rows = value.args if value.op is Op.ANY else (value,)
                self.assign(target, self.any_of([self.index(row, number) for row in rows]))

    def _assignment(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign():
                value = self.read(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AnnAssign() if node.value:
                self.assign(node.target, self.read(node.value))
            case ast.AugAssign():
                self.assign(node.target, self.binary(node.op, self.read(node.target), self.read(node.value)))
            case ast.Expr():
                self.read(node.value)
            case ast.Assert():
                self.make(Op.ASSERT, self.read(node.test))

    def _definition(self, node: ast.stmt) -> None:
        # The definitions of a module are looked up when they are used.
        if not self.stack:
            return
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.frame.variables[node.name] = self.decorated(node, self.closure(node))
            case ast.ClassDef():
                for method in node.body:
                    if isinstance(method, Def):
                        self.closure(method)
            case ast.Import() | ast.ImportFrom():
                for name, source in imported_by(self.frame.path, node):
                    self.frame.variables[name] = self.imported(source)

    def _exit(self, node: ast.stmt) -> bool:
        match node:
            case ast.Return():
                self.frame.returns.append(self.make(Op.RETURN, self.read(node.value)))
            case ast.Raise():
                self.make(Op.SKIP if self.read(node.exc).name == "SkipTest" else Op.RAISE)
            case ast.Continue() | ast.Break():
                self.make(Op.JUMP, name=type(node).__name__.lower())
            case _:
                return False
        return True

    def _compound(self, node: ast.stmt) -> bool:
        match node:
            case ast.If():
                condition = self.read(node.test)
                self.make(Op.TEST, condition)
                return self._fork(condition, lambda: self.block(node.body), lambda: self.block(node.orelse))
            case ast.For() | ast.AsyncFor():
                self._loop(node, self.iterate(node.target, node.iter))
            case ast.While():
                self._loop(node, self.make(Op.TEST, self.read(node.test)))
            case ast.With() | ast.AsyncWith():
                return self._with(node)
            case ast.Try() | ast.TryStar():
                self._try(node)
            case ast.Match():
                return self._cases(self.read(node.subject), node.cases)
        return False

    def _fork(self, condition: Term, one: Callable[[], bool], other: Callable[[], bool]) -> bool:
        variables, fields, before = self.frame.variables, self.fields, self.conditions
        arms = []
        for assumed, arm in ((condition, one), (self.operator("not", condition), other)):
            self.frame.variables, self.fields = dict(variables), dict(fields)
            self.conditions = (*before, assumed)
            if not arm():
                arms.append((self.frame.variables, self.fields, self.conditions))
        self.conditions = before
        if len(arms) == 1:
            # After an early return, the rest of the block is the other arm.
            self.frame.variables, self.fields, self.conditions = arms[0]
        elif arms:
            for (own, _, held), (others, _, _) in (arms, arms[::-1]):
                for name in own.keys() - others.keys():
                    conditions, own[name] = self._assigned_if.get(own[name], ()), copy(own[name])
                    self._assigned_if[own[name]] = (held[len(before)], *conditions)
            self.frame.variables = self.merged(condition, arms[0][0], arms[1][0])
            self.fields = self.merged(condition, arms[0][1], arms[1][1])
        return not arms

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, loop: Term) -> None:
        steps = (each for each in all_statements(node) if isinstance(each, ast.AugAssign))
        counters, variables = {last_name(each.target) for each in steps}, self.frame.variables
        for name in sorted(counters & variables.keys()):
            variables[name] = self.counting(variables[name], name)
        with self.assuming(), self.during(loop):
            self.block(node.body)
        with self.assuming():
            self.block(node.orelse)

    def _with(self, node: ast.With | ast.AsyncWith) -> bool:
        tolerated, entered = [], []
        for item in node.items:
            context = self.read(item.context_expr)
            entered.append(self.make(Op.CALL, context, name="__enter__"))
            if context.name in ("raises", "suppress") or context.name.startswith("assertRaises"):
                tolerated.append(self.make(Op.TOLERATED))
            if item.optional_vars:
                self.assign(item.optional_vars, context)
        if not tolerated:
            with self.during(*entered):
                return self.block(node.body)
        with self.assuming(*tolerated), self.during(*entered):
            self.block(node.body)
        return False

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        catching = [each for each in node.handlers if _goes_on_after_an_error(each)]
        with self.assuming(*[self.make(Op.TOLERATED) for _ in catching[:1]]):
            self.block([*node.body, *node.orelse])
        for handler in node.handlers:
            self._fork(self.make(Op.TOLERATED), partial(self.block, handler.body), lambda: False)
        self.block(node.finalbody)

    def _cases(self, subject: Term, cases: Sequence[ast.match_case]) -> bool:
        if not cases:
            return False
        pattern = cases[0].pattern
        wanted = self.read(pattern.value) if isinstance(pattern, ast.MatchValue) else self.unknown()
        matched, unmatched = partial(self.block, cases[0].body), partial(self._cases, subject, cases[1:])
        return self._fork(self.operator("==", subject, wanted), matched, unmatched)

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


def _goes_on_after_an_error(handler: ast.ExceptHandler) -> bool:
    is_interrupt = isinstance(handler.type, ast.Name) and handler.type.id == "KeyboardInterrupt"
    return not (is_interrupt or isinstance(handler.body[-1], ast.Raise))


def _declared_fields(classes: Sequence[ClassRef]) -> list[str]:
    """The annotated names in the bodies of a class and its ancestors, as a dataclass orders them."""
    nodes = (node for cls in reversed(classes) for node in cls.node.body)
    declared = (node for node in nodes if isinstance(node, ast.AnnAssign))
    return list(dict.fromkeys(node.target.id for node in declared if isinstance(node.target, ast.Name)))
