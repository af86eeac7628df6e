"""Write the count in place of a number that stands for it: in a ring, a mean, a gather, or by its name."""

import ast
from collections.abc import Iterator

from bot.analysis.syntax import Def, integer, last_name, nodes_of
from bot.fixes.context import EditContext
from bot.fixes.counting import count_at
from bot.fixes.edit import Edit, EditStep, replace_step
from bot.fixes.ranks import is_collective, is_rank, library_functions
from bot.fixes.source import SourceFile
from bot.model import Kind
from bot.rules.vocabulary import is_count_name

_KINDS = (Kind.FAILS_AT_SCALE, Kind.MISMATCH, Kind.HANG, Kind.INDIVISIBLE)
_WHOLE_WORLD = "This takes the group to be all devices. In a subgroup, use that group's size."


def edits(context: EditContext) -> Iterator[Edit]:
    if context.kind not in _KINDS or not context.failing:
        return
    # Only a count that a test accepted is replaced, so the edit changes nothing at that count.
    accepted = {*context.passing, *(context.failing if context.kind is Kind.MISMATCH else ())}
    for source, function in library_functions(context):
        if context.kind is Kind.INDIVISIBLE and not context.in_traceback(source, function):
            continue
        numbers = nodes_of(ast.Constant, function)
        counts = (each for each in numbers if integer(each) in accepted and _is_count(source, function, each))
        steps = [step for each in sorted(counts, key=source.span) if (step := _step(source, each, context))]
        if steps:
            # A size that is known not to divide is the likelier cause.
            yield Edit(1 if context.size is None else 4, tuple(steps))


def _is_count(source: SourceFile, function: Def, node: ast.Constant) -> bool:
    parent = source.parents[node]
    if isinstance(parent, ast.Assign):
        return is_count_name(last_name(parent.targets[0]))
    if node.value == 1 or not any(is_collective(each) or is_rank(each) for each in ast.walk(function)):
        return False
    match parent:
        case ast.BinOp(ast.BinOp(op=ast.Add() | ast.Sub()), ast.Mod()):
            return not isinstance(source.parents[parent], ast.Compare)
        case ast.BinOp(total, ast.Div()) | ast.AugAssign(total, ast.Div()) if total is not node:
            return _is_summed(total, function)
        case ast.Call(func=ast.Attribute(value=total, attr="div" | "div_")):
            return _is_summed(total, function)
        case ast.BinOp(ast.List(), ast.Mult()):
            return True
        case ast.Call(func=ast.Name(id="range"), args=[_]):
            return isinstance(source.parents[parent], ast.comprehension)
    return False


def _is_summed(total: ast.expr, function: Def) -> bool:
    sums = {"psum"}
    for node in ast.walk(function):
        match node:
            case ast.Call(args=[tensor, *_]) if last_name(node) in ("all_reduce", "reduce"):
                sums.add(last_name(tensor))
            case ast.Assign(targets=[target], value=value) if last_name(value) in ("psum", "all_reduce"):
                sums.add(last_name(target))
    return any(name and name in sums for name in map(last_name, ast.walk(total)))


def _step(source: SourceFile, node: ast.Constant, context: EditContext) -> EditStep | None:
    if not (world := count_at(source, node, context, as_rank=True)):
        return None
    reason = f"`{source.segment(node)}` stands for the number of devices."
    return replace_step(source, node, world.text, reason, _WHOLE_WORLD, world.imports, needs_proof=True)
