"""Reads statements: both arms of a branch, and the body of a loop once."""

import ast
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from bot.analysis.syntax import Def
from bot.rules.flow.expressions import Expressions
from bot.rules.flow.symbols import Imported, imports
from bot.rules.flow.terms import Op, Term

_PLAIN = (ast.Assign, ast.Expr, ast.AnnAssign, ast.AugAssign, ast.Assert)


class Blocks(Expressions):
    @abstractmethod
    def imported(self, source: Imported) -> Term: ...

    def block(self, body: Sequence[ast.stmt]) -> bool:
        """True if control does not reach its end."""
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
                slot = self.read(target.value).key, target.attr
                value = value.labelled(target.attr)
                if slot in self.fields:
                    self.make(Op.OVERRIDE, self.fields[slot], value)
                self.fields[slot] = value
            case ast.Tuple() | ast.List():
                self._unpack(target.elts, value)
            case ast.Subscript(value=holder, slice=ast.Constant(value=str(key))):
                self.assign(holder, self.updated(self.read(holder), {key: value}))
            case ast.Subscript(value=holder):
                self.read(target.slice)
                if (old := self.read(holder)).op in (Op.TUPLE, Op.MANY) or old.is_operator("*"):
                    self.assign(holder, self.make(Op.MANY, self.each(old), value))

    def decorated(self, node: Def, function: Term) -> Term:
        for decorator in reversed(node.decorator_list):
            function = self.wrap(self.read(decorator), function)
        return function

    def wrap(self, decorator: Term, function: Term) -> Term:
        """`@partial(jit, ...)` and `@jit(...)` both become `jit(function, ...)`."""
        name = decorator.args[0].name if decorator.is_call("partial") and decorator.args else decorator.name
        return self.make(Op.CALL, function, name=name, keywords=decorator.keywords)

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
                for name, source in imports(self.frame.path, node):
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
            self.frame.variables = self.merged(condition, arms[0][0], arms[1][0])
            self.fields = self.merged(condition, arms[0][1], arms[1][1])
        return not arms

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, loop: Term) -> None:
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
        with self.assuming(*[self.make(Op.TOLERATED) for _ in node.handlers[:1]]):
            self.block([*node.body, *node.orelse])
        for handler in node.handlers:
            self._fork(self.make(Op.TOLERATED), partial(self.block, handler.body), lambda: False)
        self.block(node.finalbody)

    def _cases(self, subject: Term, cases: Sequence[ast.match_case]) -> bool:
        if not cases:
            return False
        pattern = cases[0].pattern
        wanted = self.read(pattern.value) if isinstance(pattern, ast.MatchValue) else self.unknown()
        condition = self.operator("==", subject, wanted)
        return self._fork(
            condition, lambda: self.block(cases[0].body), lambda: self._cases(subject, cases[1:])
        )
