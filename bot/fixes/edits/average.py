"""Average over the devices what is summed over them. On one device the two are the same."""

import ast
from collections.abc import Iterator

from bot.analysis.syntax import Def, last_name, nodes_of
from bot.fixes.context import EditContext
from bot.fixes.counting import count_at
from bot.fixes.edit import Edit, EditStep
from bot.fixes.ranks import library_functions
from bot.fixes.source import SourceFile, Splice
from bot.model import Kind

# Tried after the edit that replaces a fixed divisor by the count.
_COST = 2
_GROWS = "This sum grows with the number of devices."
_SUMMED = "Differentiation has summed this gradient over the devices already."
_EQUAL = "A mean of the devices' means is the whole mean only if their shares are equal."


def edits(context: EditContext) -> Iterator[Edit]:
    is_wrong_value = context.kind is Kind.FAILS_AT_SCALE and context.error == "AssertionError"
    applies = (context.kind is Kind.MISMATCH or is_wrong_value) and 1 in context.passing
    for source, function in library_functions(context) if applies else ():
        yield from (Edit(_COST, (step,)) for step in _steps(source, function, context))


def _steps(source: SourceFile, function: Def, context: EditContext) -> Iterator[EditStep]:
    for call in nodes_of(ast.Call, function):
        place, statement = source.location(call), source.statement_of(call)
        match call:
            case ast.Call(func=ast.Attribute(attr="psum") as name, args=[value, *_]):
                if _is_summed_already(value, function):
                    splice, reason = source.replacing(call, source.segment(value)), _SUMMED
                    yield EditStep(place, (splice,), "drop this `psum`", reason, needs_proof=True)
                end = source.span(name)[1]
                splice = Splice(source.path, end - len("psum"), end, "pmean", call.lineno)
                yield EditStep(place, (splice,), "write `pmean` for `psum`", _GROWS, _EQUAL, needs_proof=True)
            case ast.Call(args=[ast.Name() | ast.Attribute() as tensor, *_]) if _is_plain_sum(call):
                is_statement = isinstance(statement, ast.Expr) and source.stands_alone(statement)
                if is_statement and (world := count_at(source, call, context, as_rank=True)):
                    line = f"{source.segment(tensor)} /= {world.text}"
                    splices, summary = (source.after(statement, line),), f"add `{line}`"
                    yield EditStep(place, splices, summary, _GROWS, _EQUAL, world.imports, needs_proof=True)


def _is_plain_sum(call: ast.Call) -> bool:
    others = [*call.args[1:], *(each.value for each in call.keywords)]
    return last_name(call) == "all_reduce" and all(last_name(each) == "SUM" for each in others)


def _is_summed_already(value: ast.expr, function: Def) -> bool:
    """Whether it is a gradient inside a checked `shard_map`, which has summed it over the devices."""
    nodes = [*ast.walk(function)]
    is_checked = not any(getattr(each, "arg", None) in ("check_vma", "check_rep") for each in nodes)
    name = ast.unparse(value)
    assigned = (each for each in nodes if isinstance(each, ast.Assign))
    origins = [value, *(each.value for each in assigned if name in map(last_name, ast.walk(each.targets[0])))]
    is_gradient = any(isinstance(each, ast.Call) and last_name(each).endswith("grad") for each in origins)
    return is_gradient and is_checked and "shard_map" in map(last_name, nodes)
