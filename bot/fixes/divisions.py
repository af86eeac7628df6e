"""Finds the divisions that may have dropped data, as syntax that an edit can change."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from bot.analysis.syntax import integer, last_name, statements_around
from bot.fixes.context import EditContext
from bot.fixes.counting import mentions_count
from bot.fixes.source import SourceFile
from bot.model import Kind, Location
from bot.probe.names import words
from bot.rules.flow.library import FLOOR_DIVISIONS, FLOORS

_MAX_DIVISIONS = 4
_ROUNDINGS = FLOORS | {"ceil", "round"}
# An edit repeats the operands, so they must have no side effects.
_HAVE_EFFECTS = {"next", "pop", "popleft", "read", "get_nowait", "recv", "randint"}


@dataclass(frozen=True)
class DivisionNode:
    source: SourceFile
    node: ast.expr | ast.AugAssign
    length: ast.expr
    divisor: ast.expr

    @property
    def location(self) -> Location:
        return self.source.location(self.node)

    @property
    def statement(self) -> ast.stmt:
        return self.source.statement_of(self.node)

    @property
    def scope(self) -> ast.stmt:
        return self.source.function_of(self.node) or self.statement

    def written(self, operator: ast.operator, negated: bool = False) -> str:
        """Writes its operands with another operator, in brackets where they need them."""
        length = ast.UnaryOp(ast.USub(), self.length) if negated else self.length
        return ast.unparse(ast.BinOp(length, operator, self.divisor))

    @property
    def is_of_one_rank(self) -> bool:
        """Whether the function works out one rank's share, rather than all."""
        nodes = ast.walk(self.scope)
        said = (words(each.arg if isinstance(each, ast.arg) else last_name(each)) for each in nodes)
        return any(name[-1:] in (("rank",), ("id",), ("index",), ("idx",)) for name in said)


def divisions(context: EditContext) -> list[DivisionNode]:
    """Lists those on the finding's line, then those on the other lines that a replay ran."""
    if context.kind is Kind.DROPPED_TOKENS:
        places = list(dict.fromkeys([context.location, *context.trail]))
    elif context.kind is Kind.FAILS_AT_SCALE and context.error == "AssertionError":
        # The test may have noticed a loss that no replay could show.
        places = sorted(filter(context.code.holds, context.suspected), key=str)
    else:
        return []
    found = (each for place in places for each in divisions_at(context.source(place.path), place.line))
    return list(found)[:_MAX_DIVISIONS]


def divisions_at(source: SourceFile, line: int) -> list[DivisionNode]:
    found: list[DivisionNode] = []
    for statement in statements_around(source.tree, line)[-1:]:
        # An outer division comes first, and hides those inside it.
        for node in ast.walk(statement):
            if isinstance(node, ast.expr | ast.AugAssign) and node.lineno == line:
                inner = any(each.node in source.ancestors(node) for each in found)
                found += [DivisionNode(source, node, *pair) for pair in _operands(node) if not inner]
    distinct = {(ast.dump(each.length), ast.dump(each.divisor)): each for each in reversed(found)}
    usable = [each for each in found if each in distinct.values() and _can_repeat(each)]
    return sorted(usable, key=lambda each: not mentions_count(each.divisor))


def _operands(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    match node:
        case ast.BinOp(ast.BinOp(length, ast.FloorDiv(), first), ast.FloorDiv(), second):
            yield length, ast.BinOp(first, ast.Mult(), second)
        case ast.BinOp(ast.UnaryOp(ast.USub(), length), ast.FloorDiv(), divisor):
            yield length, divisor
        case ast.BinOp(
            ast.BinOp(ast.BinOp(length, ast.Add(), n), ast.Sub(), one), ast.FloorDiv(), divisor
        ) if integer(one) == 1 and ast.dump(n) == ast.dump(divisor):
            yield length, divisor
        case ast.BinOp(ast.Constant(value=str())):
            pass
        case ast.BinOp(length, ast.FloorDiv() | ast.Mod(), divisor) | ast.AugAssign(
            length, ast.FloorDiv(), divisor
        ):
            yield length, divisor
        case ast.Call(args=[ast.BinOp(length, ast.Div(), divisor)]) if last_name(node) in _ROUNDINGS:
            yield length, divisor
        case ast.Call(args=[length, divisor]) if last_name(node) in {"divmod", "div", *FLOOR_DIVISIONS}:
            yield length, divisor


def _can_repeat(division: DivisionNode) -> bool:
    nodes = [*ast.walk(division.length), *ast.walk(division.divisor)]
    if any(isinstance(each, ast.NamedExpr | ast.Await | ast.Yield) for each in nodes):
        return False
    # The parser puts `_` for a field of an f-string that it cannot keep.
    if any(isinstance(each, ast.FormattedValue) and last_name(each.value) == "_" for each in nodes):
        return False
    return not any(isinstance(each, ast.Call) and last_name(each) in _HAVE_EFFECTS for each in nodes)
