"""Make a rank's CUDA device the current one, as soon as it is known."""

import ast
import re
from collections.abc import Iterator

from bot.analysis.syntax import def_around, last_name
from bot.fixes.context import EditContext
from bot.fixes.counting import module_at
from bot.fixes.edit import Edit, EditStep
from bot.fixes.source import SourceFile
from bot.model import Kind
from bot.probe.names import words

_SIMPLE = (ast.Assign, ast.AnnAssign, ast.Expr)
_JOINS = ("init_process_group", "init_distributed")
_LOCAL = re.compile(r"local_?rank|gpu(_?id)?|device_(id|index)", re.IGNORECASE)


def edits(context: EditContext) -> Iterator[Edit]:
    if context.kind is not Kind.DEVICE_BINDING or context.by_global_rank:
        return
    for source, statement in context.code.nodes(ast.stmt):
        if not isinstance(statement, _SIMPLE) or not source.stands_alone(statement):
            continue
        torch, place = module_at(source, statement, "torch"), source.location(statement)
        for cost, condition, device in _devices(source, statement, torch.text):
            call = f"{torch.text}.cuda.set_device({device})"
            lines = [f"if {condition}:", f"\t{call}"] if condition else [call]
            # A rank that knows its device when it joins binds first: NCCL may take the current one.
            first = isinstance(statement, ast.Expr) and "get_rank" not in device
            step = EditStep(
                place,
                ((source.before if first else source.after)(statement, *lines),),
                summary=f"call `{call}`",
                reason="The rank's device is known here, and is not made the current one.",
                imports=torch.imports,
                at_import=source.at_import(statement),
            )
            yield Edit(cost + (not _leads_there(source, statement, context)) - context.bonus(place), (step,))


def _devices(source: SourceFile, statement: ast.stmt, torch: str) -> Iterator[tuple[float, str, str]]:
    """Yields a cost, the condition that it is a GPU, and the code for each device that is known here."""
    available, count = f"{torch}.cuda.is_available()", f"{torch}.cuda.device_count()"
    match statement:
        case ast.Assign([target], value) | ast.AnnAssign(target, value=ast.expr() as value):
            name, text = ast.unparse(target), ast.unparse(value)
            always = not isinstance(value, ast.IfExp) and re.match(r"(torch\.device\()?f?'cuda[:'][{,]", text)
            if always and "current_device" not in text:
                yield 0, "", name
            elif _LOCAL.fullmatch(last_name(target)):
                yield 0.5, available, name
            elif words(last_name(target))[-1:] in (("device",), ("dev",)) and _may_be_own(text):
                is_device = text.startswith("torch.device(") or "cuda" not in text
                yield 0, f'{name if is_device else f"{torch}.device({name})"}.type == "cuda"', name
                yield 2, f'{torch}.device({name}).type == "cuda"', name
        case ast.Expr(value=ast.Call() as call) if last_name(call) in _JOINS:
            function = source.function_of(statement)
            given = [each.arg for each in function.args.args] if function else []
            yield from ((0.7, available, name) for name in given if _LOCAL.fullmatch(name))
            ranks = (each.value for each in call.keywords if each.arg == "rank")
            rank = next((each.id for each in ranks if isinstance(each, ast.Name)), None)
            yield 1.5, available, f"{rank or f'{torch}.distributed.get_rank()'} % {count}"


def _may_be_own(text: str) -> bool:
    """Whether the code may name the rank's own device. A bare "cuda" is whichever one is current."""
    if "cuda" in text:
        return bool(re.search(r"'cuda:\{|'cuda', |'cuda:[%']", text)) and "current_device" not in text
    return "(" in text and "'cpu'" not in text


def _leads_there(source: SourceFile, statement: ast.stmt, context: EditContext) -> bool:
    function = source.function_of(statement)
    places = (at for at in (context.location, *context.trail) if at.path == source.path)
    return any(def_around(source.tree, at.line) is function and at.line >= statement.lineno for at in places)
