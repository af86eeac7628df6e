"""Drop a fixed argument whose default scales with the device count."""

import ast
import re
from collections.abc import Iterator

from bot.analysis.syntax import assigned_to, constant_text, integer, last_name, nodes_of
from bot.fixes.context import EditContext
from bot.fixes.counting import mentions_count
from bot.fixes.edit import Edit, EditStep
from bot.fixes.literals import cost_of
from bot.fixes.project import CodeUnit
from bot.fixes.protected import is_protected, is_protected_name
from bot.fixes.source import SourceFile, Splice
from bot.model import Kind

# An override may be the cause of any failure, but seldom of one that names no size.
_UNEXPLAINED = 4


def edits(context: EditContext) -> Iterator[Edit]:
    if context.kind not in (Kind.INDIVISIBLE, Kind.FAILS_AT_SCALE):
        return
    for source, call in context.code.nodes(ast.Call):
        for name, argument in _fixed(call, context):
            value = argument.value if isinstance(argument, ast.keyword) else argument
            if is_protected_name(name) or is_protected(source, value, context):
                continue
            default = _scaling_default(call, name, context)
            if default and (splice := _removal(source, call, argument)):
                place, written = source.location(value), f"{name}={integer(value)}"
                step = EditStep(
                    place,
                    (splice,),
                    summary=f"drop `{written}`; the default is `{default}`",
                    reason=f"`{written}` overrides a default that scales with the device count.",
                    at_import=source.at_import(call),
                )
                cost = cost_of(context, integer(value) or 0, name, place)
                yield Edit(min(cost, _UNEXPLAINED) - 1.5, (step,))


def _fixed(call: ast.Call, context: EditContext) -> Iterator[tuple[str, ast.keyword | ast.expr]]:
    yield from ((each.arg, each) for each in call.keywords if each.arg and integer(each.value))
    # Only the last positional argument can be dropped without moving the others.
    if call.args and integer(last := call.args[-1]):
        for unit in context.code.called(call):
            yield from ((name, last) for name in [*unit.parameters][len(call.args) - 1 :][:1])


def _scaling_default(call: ast.Call, name: str, context: EditContext) -> str | None:
    called = context.code.called(call)
    # A wrapper may hand its keywords on.
    if any(getattr(getattr(unit.node, "args", None), "kwarg", None) for unit in called):
        inner = (each for unit in called for each in nodes_of(ast.Call, unit.node))
        called = [*called, *(unit for each in inner for unit in context.code.called(each))]
    scaling = (value for unit in called for value in _defaults(unit, name) if _scales(unit, value, context))
    return next(map(ast.unparse, scaling), None)


def _defaults(unit: CodeUnit, name: str) -> Iterator[ast.expr]:
    """Yields a parameter's defaults: those that the body falls back on, and the one in the signature."""
    given = unit.parameters
    if name in given and given[name] is None:
        return
    for node in ast.walk(unit.node):
        match node:
            case ast.Assign(targets=[target], value=value) if last_name(target) == name:
                yield from () if isinstance(value, ast.IfExp | ast.BoolOp) else [value]
            case ast.BoolOp(op=ast.Or(), values=[first, value]) if last_name(first) == name:
                yield value
            case ast.IfExp(body=first, orelse=second) if name in (last_name(first), last_name(second)):
                yield second if last_name(first) == name else first
            case ast.Call(args=[ast.Constant(value=key), value]) if key == name:
                yield value
            case ast.Call(func=ast.Name(id="dict"), keywords=entries):
                yield from (each.value for each in entries if each.arg == name)
            case ast.Dict(keys=keys, values=values):
                yield from (
                    each for key, each in zip(keys, values, strict=True) if constant_text(key) == name
                )
    if default := given.get(name):
        yield next((each.body for each in nodes_of(ast.Lambda, default)), default)


def _scales(unit: CodeUnit, value: ast.expr, context: EditContext) -> bool:
    names = {each.id for each in nodes_of(ast.Name, value)}
    constants = (each.node for name in names for each in context.code.project.resolve(unit.source, (name,)))
    local = (each for name in names for each in assigned_to(name, unit.node))
    is_mesh_size = any("mesh" in last_name(each.value) for each in nodes_of(ast.Attribute, value))
    return is_mesh_size or any(map(mentions_count, (value, *constants, *local)))


def _removal(source: SourceFile, call: ast.Call, argument: ast.keyword | ast.expr) -> Splice | None:
    (start, end), line = source.span(argument), argument.lineno
    opening, closing = source.line_start(line), source.line_start(source.line_at(end) + 1)
    before, after = source.text[opening:start], source.text[end:closing]
    if not before.strip() and re.fullmatch(r"\s*,?\s*(#.*)?\s*", after):
        return Splice(source.path, opening, closing, "", line)
    if comma := re.match(r"[ \t]*,[ \t]*(?=[^\s#)])", after):
        return Splice(source.path, start, end + comma.end(), "", line)
    if comma := re.search(r",[ \t]*$", before):
        return Splice(source.path, opening + comma.start(), end, "", line)
    # An argument may have brackets of its own.
    callee = source.span(call.func)[1]
    if source.text[callee:start].strip() == "(" and (rest := re.match(r"[ \t]*,?", after)):
        return Splice(source.path, start, end + rest.end(), "", line)
    # The last argument, first on its line, with the closing bracket behind it.
    spans = [*map(source.span, call.args), *map(source.span, call.keywords)]
    previous = max((stop for _, stop in spans if stop <= start), default=callee)
    is_adjacent = source.text[previous:start].strip() == ","
    return Splice(source.path, previous, end, "", line) if is_adjacent else None
