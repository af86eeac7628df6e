"""Move a collective out of a condition on the rank, so that every rank calls it."""

import ast
from collections.abc import Iterator
from itertools import pairwise

from bot.analysis.syntax import Def, last_name, span
from bot.fixes.context import EditContext
from bot.fixes.edit import Edit, EditStep
from bot.fixes.ranks import is_collective, is_rank, library_functions
from bot.fixes.source import SourceFile, Splice
from bot.model import Kind
from bot.probe.names import words

_LEADERS = {"main", "master", "leader", "zero"}


def edits(context: EditContext) -> Iterator[Edit]:
    # Where the other ranks exit, the one that waits for them fails instead of hanging.
    applies = context.kind in (Kind.HANG, Kind.FAILS_AT_SCALE) and context.failing
    for source, function in library_functions(context) if applies else ():
        yield from (Edit(-context.bonus(step.location), (step,)) for step in _steps(source, function))


def _steps(source: SourceFile, function: Def) -> Iterator[EditStep]:
    for block in (each for node in ast.walk(function) if isinstance(each := getattr(node, "body", 0), list)):
        for branch, following in pairwise([*block, None]):
            if not (isinstance(branch, ast.If) and _tests_rank(branch.test) and source.stands_alone(branch)):
                continue
            first, last = branch.body[0], branch.body[-1]
            if any(is_collective(node) for each in branch.orelse for node in ast.walk(each)):
                continue
            # Move only a call that keeps its order among the statements that a rank runs.
            if _can_move(source, first):
                yield _step(source, branch, first, before=True)
            elif _can_move(source, last):
                yield _step(source, branch, last, before=False)
            elif isinstance(first, ast.Return | ast.Continue) and following and _can_move(source, following):
                yield _step(source, branch, following, before=True)


def _tests_rank(condition: ast.expr) -> bool:
    """Whether it tests only the rank. With `and verbose`, the call may not be meant to run at all."""
    nodes = [*ast.walk(condition)]
    is_leader = any(_LEADERS & set(words(last_name(each))) for each in nodes)
    return (is_leader or any(map(is_rank, nodes))) and not any(isinstance(n, ast.BoolOp) for n in nodes)


def _can_move(source: SourceFile, statement: ast.stmt) -> bool:
    is_call = isinstance(statement, ast.Expr | ast.Assign) and is_collective(statement.value)
    return is_call and source.stands_alone(statement)


def _step(source: SourceFile, branch: ast.If, call: ast.stmt, before: bool) -> EditStep:
    lines = span(call)
    text = [source.line(number).rstrip("\r\n").removeprefix(source.margin(call)) for number in lines]
    is_all = branch.body == [call] and not branch.orelse
    start = source.line_start(branch.lineno if is_all else lines.start)
    moved = (source.before if before else source.after)(branch, *text)
    left = source.before(call, "pass").text if branch.body == [call] and branch.orelse else ""
    name = next(last_name(each) for each in ast.walk(call) if is_collective(each))
    return EditStep(
        source.location(call),
        (moved, Splice(source.path, start, source.line_start(lines.stop), left, call.lineno)),
        summary=f"call `{name}` on every rank, outside the condition",
        reason=f"Only some ranks get past `{ast.unparse(branch.test)}` to this `{name}`.",
        needs_proof=True,
    )
