"""Fix the direction of a ring, whose left and right neighbours are the same on two ranks."""

import ast
from collections.abc import Iterator

from bot.analysis.syntax import Def, integer, last_name, nodes_of
from bot.fixes.context import EditContext
from bot.fixes.counting import count_at
from bot.fixes.edit import Edit, EditStep, replace_step
from bot.fixes.ranks import is_rank, library_functions
from bot.fixes.source import SourceFile
from bot.model import Kind
from bot.probe.names import words

_KINDS = (Kind.FAILS_AT_SCALE, Kind.MISMATCH, Kind.HANG)
_BEHIND = {"recv", "irecv", "src", "source", "prev", "previous", "left"}
_DIRECTION = "Only the tests say which way round the ring is meant."


def edits(context: EditContext) -> Iterator[Edit]:
    applies = context.kind in _KINDS and 2 in context.passing
    for source, function in library_functions(context) if applies else ():
        yield from (*_peers(source, function, context), *_ways_back(source, function))


def _peers(source: SourceFile, function: Def, context: EditContext) -> Iterator[Edit]:
    """Replaces each `1 - rank` by a neighbour, trying both directions."""
    nodes = nodes_of(ast.BinOp, function)
    others = [n for n in nodes if isinstance(n.op, ast.Sub) and integer(n.left) == 1 and is_rank(n.right)]
    for turned in (False, True) if others else ():
        steps = (_peer(source, each, _is_behind(source, each) != turned, context) for each in others)
        if due := sorted(filter(None, steps), key=lambda step: step.splices):
            yield Edit(0.1 * turned, tuple(due))


def _is_behind(source: SourceFile, node: ast.expr) -> bool:
    said = (word for each in ast.walk(source.statement_of(node)) for word in words(last_name(each)))
    return not _BEHIND.isdisjoint(said)


def _peer(source: SourceFile, node: ast.BinOp, behind: bool, context: EditContext) -> EditStep | None:
    if not (world := count_at(source, node, context, as_rank=True)):
        return None
    text = f"({source.segment(node.right)} {'-' if behind else '+'} 1) % {world.text}"
    reason = f"`{source.segment(node)}` is a neighbour only where there are two ranks."
    return replace_step(source, node, text, reason, _DIRECTION, world.imports, needs_proof=True)


def _ways_back(source: SourceFile, function: Def) -> Iterator[Edit]:
    """Reverses a second `ppermute` that goes the same way as the first."""
    calls = (each for each in nodes_of(ast.Call, function) if last_name(each) == "ppermute")
    given = ([*call.args[2:], *(k.value for k in call.keywords if k.arg == "perm")] for call in calls)
    perms = sorted((each for perms in given for each in perms if isinstance(each, ast.Name)), key=source.span)
    if len(perms) != 2:
        return
    values = {last_name(each.targets[0]): each.value for each in nodes_of(ast.Assign, function)}
    there, back = perms
    node = back if back.id == there.id else values.get(back.id, back)
    if ast.unparse(node) in (there.id, ast.unparse(values.get(there.id, there))):
        text = f"[(to, source) for source, to in {there.id}]"
        reason = "The way back is the way there only on a ring of two."
        summary = f"turn the way back round: `{text}`"
        yield Edit(0, (replace_step(source, node, text, reason, summary=summary, needs_proof=True),))
