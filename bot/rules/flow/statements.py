"""Follows statements: it takes both arms of a branch, and goes through a loop once."""

import ast
from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

from bot.analysis.resolver import Imported, imported_by
from bot.analysis.syntax import Def, all_statements, last_name
from bot.rules.flow.expressions import ExpressionReader
from bot.rules.flow.terms import COLLECTIONS, Op, Term

_PLAIN = (ast.Assign, ast.Expr, ast.AnnAssign, ast.AugAssign, ast.Assert)


class StatementReader(ExpressionReader):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        # The conditions under which a variable was assigned, by a copy of its value that only it holds.
        self._assigned_if: dict[Term, tuple[Term, ...]] = {}

    @abstractmethod
    def imported(self, source: Imported) -> Term: ...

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
                index, old = self.read(target.slice), self.read(holder)
                if index.op is not Op.SLICE and old.op in COLLECTIONS:
                    self.make(Op.INDEX, old, index)
                if old.op in COLLECTIONS or old.is_operator("*"):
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
        covered = [self.make(Op.FINALLY)] if node.finalbody else []
        with self.during(*covered):
            with self.assuming(*[self.make(Op.TOLERATED) for _ in catching[:1]]):
                self.block([*node.body, *node.orelse])
            for handler in node.handlers:
                self._fork(self.make(Op.TOLERATED), partial(self.block, handler.body), lambda: False)
        with self.during(*[self.make(Op.FINALLY, each) for each in covered]):
            self.block(node.finalbody)

    def _cases(self, subject: Term, cases: Sequence[ast.match_case]) -> bool:
        if not cases:
            return False
        first, *rest = cases
        tests = [self._matches(subject, first.pattern), *([self.read(first.guard)] if first.guard else [])]
        condition = self.operator("and", *tests) if first.guard else tests[0]
        return self._fork(condition, partial(self.block, first.body), partial(self._cases, subject, rest))

    def _matches(self, subject: Term, pattern: ast.pattern) -> Term:
        """Gives the condition that the subject fits the pattern, and binds the names in it."""
        match pattern:
            case ast.MatchValue(value):
                return self.operator("==", subject, self.read(value))
            case ast.MatchOr(patterns):
                return self.operator("or", *(self._matches(subject, each) for each in patterns))
            case ast.MatchAs(inner, name):
                self.frame.variables |= {name: subject.labelled(name)} if name else {}
                return self._matches(subject, inner) if inner else self.constant(True)
        names = (getattr(each, field, None) for each in ast.walk(pattern) for field in ("name", "rest"))
        self.frame.variables |= {name: self.unknown(name) for name in names if name}
        return self.operator("==", subject, self.unknown())


def _goes_on_after_an_error(handler: ast.ExceptHandler) -> bool:
    is_interrupt = isinstance(handler.type, ast.Name) and handler.type.id == "KeyboardInterrupt"
    return not (is_interrupt or isinstance(handler.body[-1], ast.Raise))
