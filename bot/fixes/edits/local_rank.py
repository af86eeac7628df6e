"""Index the devices of a host by the rank within it, and not by the global rank."""

import ast
from collections.abc import Iterator

from bot.analysis.syntax import Def, def_around, dotted_name, last_name, nodes_of, span, walk_except
from bot.fixes.context import EditContext
from bot.fixes.counting import module_at
from bot.fixes.edit import Edit, EditStep
from bot.model import Kind
from bot.probe.names import words

_FULL_HOSTS = "This holds where each host runs one rank for each of its GPUs. Otherwise use `LOCAL_RANK`."


def edits(context: EditContext) -> Iterator[Edit]:
    if context.kind is not Kind.DEVICE_BINDING or not context.by_global_rank:
        return
    for place in dict.fromkeys([context.location, *reversed(context.trail)]):
        source = context.source(place.path)
        scope = def_around(source.tree, place.line) or source.tree
        nodes = ast.walk(scope)
        ranks = [each for node in nodes for each in _device_indexes(node) if _is_global_rank(each)]
        if not ranks:
            continue
        ranks.sort(key=source.span)
        torch = module_at(source, ranks[0], "torch")
        local = _local_rank(scope, ranks[0])
        texts = [local or f"{ast.unparse(each)} % {torch.text}.cuda.device_count()" for each in ranks]
        step = EditStep(
            place if any(each.lineno == place.line for each in ranks) else source.location(ranks[0]),
            tuple(map(source.replacing, ranks, texts)),
            summary=f"take the device from `{texts[0]}`",
            caution="" if local else _FULL_HOSTS,
            imports=() if local else torch.imports,
        )
        yield Edit(0, (step,))


def _device_indexes(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Call(args=[*_, index]) if last_name(node) in ("set_device", "device", "cuda", "to"):
            yield index
        case ast.keyword(arg="device_ids", value=ast.List(elts=[index])):
            yield index
        case ast.keyword(arg="device" | "device_id" | "output_device", value=index):
            yield index
        # Before Python 3.12 the tree does not place the parts of a string of several lines.
        case ast.JoinedStr([ast.Constant("cuda:"), ast.FormattedValue(index)]) if len(span(node)) == 1:
            yield index


def _local_rank(scope: ast.AST, rank: ast.expr) -> str:
    """Gives the code for a local rank that the scope has by then: a variable, or the global one's sibling."""
    for node in walk_except(ast.iter_child_nodes(scope), lambda each: isinstance(each, Def | ast.ClassDef)):
        name = node.arg if isinstance(node, ast.arg) else last_name(node)
        if isinstance(node, ast.arg | ast.Name | ast.Attribute) and words(name)[-2:] == ("local", "rank"):
            is_sibling = isinstance(node, ast.Attribute) and dotted_name(node.value) == dotted_name(rank)[:-1]
            is_called = any(each.func is node for each in nodes_of(ast.Call, scope))
            if (is_sibling or node.lineno < rank.lineno) and not is_called:
                return name if isinstance(node, ast.arg) else ast.unparse(node)
    return ""


def _is_global_rank(node: ast.expr) -> bool:
    said = words(last_name(node))
    return said[-1:] == ("rank",) and "local" not in said
