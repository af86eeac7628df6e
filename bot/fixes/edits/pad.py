"""Pad an array with zeros up to a length that divides."""

import ast
import re
from collections.abc import Iterator

from bot.fixes.context import EditContext
from bot.fixes.counting import module_at
from bot.fixes.divisions import DivisionNode, divisions
from bot.fixes.edit import Edit, EditStep
from bot.rules.frameworks import FRAMEWORKS

_COST = 6
_ROWS = re.compile(r"len\((\w+)\)|(\w+)\.shape\[0\]")
_MASK = "The padding is zeros. Whatever averages or counts over the shares must leave it out."


def edits(context: EditContext) -> Iterator[Edit]:
    # Only a run can tell that the padding leaves the results alone.
    for division in divisions(context)[:1] if context.failing else ():
        rows = _ROWS.fullmatch(ast.unparse(division.length))
        if rows and division.source.stands_alone(division.statement):
            yield from _padded(division, rows[1] or rows[2], context)


def _padded(division: DivisionNode, array: str, context: EditContext) -> Iterator[Edit]:
    source, statement = division.source, division.statement
    missing = division.written(ast.Mod(), negated=True)
    apis = sorted(FRAMEWORKS.values(), key=lambda api: api.package != context.framework)
    calls = ((module_at(source, statement, module), call) for api in apis for module, call in api.padding)
    # The array is likely to come from a library that the file imports already.
    for module, call in [each for each in calls if not each[0].imports][:1]:
        splice = source.before(statement, f"{array} = {module.text}{call.format(x=array, missing=missing)}")
        summary = f"pad `{array}` to a multiple of `{ast.unparse(division.divisor)}`"
        yield Edit(_COST, (EditStep(division.location, (splice,), summary, caution=_MASK, needs_proof=True),))
