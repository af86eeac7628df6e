"""Gives the term for an expression."""

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from bot.analysis.syntax import Def, constant_text, mentions
from bot.rules.flow.builder import Closure, TermBuilder
from bot.rules.flow.terms import FunctionRef, Op, Term

_TEXT_SLICE = re.compile(r"^\S*\[(\{\w*\}|%[ds])%*:(\{\w*\}|%[ds])%*\]$")
_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.BitOr: "|", ast.USub: "neg", ast.Not: "not", ast.And: "and", ast.Or: "or", ast.Eq: "==", ast.Is: "==",
    ast.NotEq: "!=", ast.IsNot: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.In: "in",
    ast.NotIn: "not in",
}  # fmt: skip


class ExpressionReader(TermBuilder, ABC):
    @abstractmethod
    def lookup(self, name: str) -> Term: ...

    @abstractmethod
    def attribute(self, base: Term, name: str) -> Term: ...

    @abstractmethod
    def call(self, node: ast.Call) -> Term: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Term) -> None: ...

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
            case ast.JoinedStr(parts) if any(
                "seed" in name for name in mentions(parts) if name.isidentifier()
            ):
                # Python's generator takes text as its seed.
                values = (self.read(each.value) for each in parts if isinstance(each, ast.FormattedValue))
                return self.make(Op.CALL, *values, name="str")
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
