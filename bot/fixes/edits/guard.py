"""Refuse a length that a division would cut short."""

import ast
import re
from collections.abc import Iterator

from bot.analysis.syntax import assigned_to, last_name, nodes_of
from bot.fixes.context import EditContext
from bot.fixes.divisions import DivisionNode, divisions, divisions_at
from bot.fixes.edit import Edit, EditStep
from bot.fixes.source import Splice
from bot.model import counted
from bot.rules import copies_of

WAITING = (
    "If the length can differ between {0}, only some will raise, and the others will wait in their next "
    "collective. Then let all {0} agree on the refusal first, with {1} of a flag."
)
_OF_RANKS, _OF_PROCESSES = ("ranks", "an `all_reduce`"), ("processes", "a `process_allgather`")
_ONE_NUMBER = re.compile(r"\blen\(|\.shape\[|\.size\b|numel\(|\bint\(|\.item\(")
_ONE_FOR_EACH = re.compile(r"diff\(|\[1:\]|\[:-1\]|lengths|lens\b")


def edits(context: EditContext) -> Iterator[Edit]:
    firsts = []
    for number, division in enumerate(divisions(context)):
        steps = [step for many in _guesses(division, context) if (step := _step(division, many, context))]
        yield from (Edit(number + 0.1 * guess, (step,)) for guess, step in enumerate(steps))
        firsts += steps[:1]
    if len(firsts) > 1:
        yield Edit(len(firsts), tuple(firsts))


def _guesses(division: DivisionNode, context: EditContext) -> list[bool]:
    """Guesses whether the length is an array of lengths, the likelier answer first."""
    name = ast.unparse(division.length)
    values = assigned_to(name, division.scope)
    text = " ".join([name, *map(ast.unparse, values)])
    if _ONE_FOR_EACH.search(text):
        return [True, False]
    if _ONE_NUMBER.search(text):
        return [False]
    # Try the array first: that guard fails at once on a number, while the other passes on one entry.
    return [True, False] if context.failing else [False]


def _step(division: DivisionNode, many: bool, context: EditContext) -> EditStep | None:
    if not (splice := _guard(division, many)):
        return None
    project, condition = context.code.project, division.written(ast.Mod())
    places = copies_of(project.head, division.location)
    same = (each for at in places for each in divisions_at(project.source(at.path), at.line))
    copies = [_guard(each, many) for each in same if each.written(ast.Mod()) == condition]
    summary = f"refuse a length that is not a multiple of `{ast.unparse(division.divisor)}`"
    summary += f", here and in {counted(len(copies), 'other place')} with the same code" if copies else ""
    has_ranks = division.is_of_one_rank or context.code.mentions(".distributed", "process_index", "multihost")
    is_jax = context.framework == "jax" or (
        context.code.mentions("jax") and not context.code.mentions("torch")
    )
    caution = WAITING.format(*(_OF_PROCESSES if is_jax else _OF_RANKS)) if has_ranks else ""
    splices, at_import = (splice, *filter(None, copies)), division.source.at_import(division.node)
    return EditStep(division.location, splices, summary, caution=caution, at_import=at_import)


def _guard(division: DivisionNode, many: bool) -> Splice | None:
    source, statement = division.source, division.statement
    if not source.stands_alone(statement) or isinstance(statement, ast.While | ast.FunctionDef):
        return None
    condition = division.written(ast.Mod())
    condition = f"({condition}).any()" if many else condition
    used = {each.id for side in (division.length, division.divisor) for each in nodes_of(ast.Name, side)}
    for parent in source.ancestors(division.node):
        if isinstance(parent, ast.stmt):
            break
        # The division may not be reached, or its names may not exist before the statement.
        if isinstance(parent, ast.IfExp | ast.BoolOp):
            return None
        if isinstance(parent, ast.Lambda) and used & {each.arg for each in parent.args.args}:
            return None
        loops = getattr(parent, "generators", [])
        if used & {last_name(each) for loop in loops for each in ast.walk(loop.target)}:
            condition, many = f"any({condition}{''.join(map(ast.unparse, loops))})", True
    length, divisor = ast.unparse(division.length), ast.unparse(division.divisor)
    shown = divisor if divisor.isdigit() else f"{{{divisor}}}"
    is_unprintable = re.search(r'["\\{}!]|lambda', length + divisor)
    if is_unprintable or ("any(" in condition and not divisor.isidentifier()):
        message = '"the length is not a multiple of the number of shares"'
    elif many:
        message = f'{"f" * (shown != divisor)}"every length must be a multiple of {shown}"'
    else:
        message = f'f"the length {{{length}}} is not a multiple of {shown}"'
    return source.before(statement, f"if {condition}:", f"\traise ValueError({message})")
