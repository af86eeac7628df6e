"""Round the size of a share up, so that the slices reach the end of the data."""

import ast
from collections.abc import Iterator

from bot.fixes.context import EditContext
from bot.fixes.divisions import divisions
from bot.fixes.edit import Edit, replace_step

# Tried after the guards, which change no result.
_COST = 5
_UNEQUAL = (
    "The last shares are now shorter, or empty. Ranks that take one step for each item, or gather their "
    "shares, will wait for each other unless the shares are padded."
)


def edits(context: EditContext) -> Iterator[Edit]:
    # Only a run can tell that the shares are then whole.
    for division in divisions(context)[:1] if context.failing else ():
        source, node = division.source, division.node
        match node, source.parents[node]:
            case ast.BinOp(length, ast.FloorDiv()) as node, ast.Assign() if length is division.length:
                text = f"-({division.written(ast.FloorDiv(), negated=True)})"
                summary = f"round the share up: `{text}`"
                step = replace_step(source, node, text, caution=_UNEQUAL, summary=summary, needs_proof=True)
                yield Edit(_COST, (step,))
