"""Where a library's code works with its peers."""

import ast
from collections.abc import Iterator

from bot.analysis.spans import span
from bot.analysis.syntax import Def, last_name
from bot.fixes.context import EditContext
from bot.fixes.counting import Spelling, count_at, module_at
from bot.fixes.source import SourceFile
from bot.rules.vocabulary import words

COLLECTIVES = (
    "barrier", "all_reduce", "all_gather", "all_to_all", "broadcast", "reduce", "gather", "scatter",
    "wait_for_everyone", "psum", "pmean", "ppermute",
)  # fmt: skip
WHOLE_WORLD = "This takes the group to be all devices. In a subgroup, use that group's size."
# Each edit costs a run, and most failures have none of these causes.
MAX_EDITS = 4


def functions(context: EditContext) -> Iterator[tuple[SourceFile, Def]]:
    """Not the tests', where such an edit could change what is expected. Those in the traceback come first."""
    parts = (each for each in context.code.parts if not context.in_test(each.source.path))
    found = [(each.source, each.node) for each in parts if isinstance(each.node, Def)]
    yield from sorted(found, key=lambda each: not is_on_trail(each[0], each[1], context))


def is_on_trail(source: SourceFile, function: Def, context: EditContext) -> bool:
    lines = span(function)
    return any(at.path == source.path and at.line in lines for at in context.trail)


def is_collective(node: ast.AST) -> bool:
    name = last_name(node)
    return isinstance(node, ast.Call) and any(f"{name}_".startswith(f"{each}_") for each in COLLECTIVES)


def is_rank(node: ast.AST) -> bool:
    said = words(last_name(node))
    return said[-1:] == ("rank",) or said in (("axis", "index"), ("process", "index"))


def world_at(source: SourceFile, node: ast.expr, context: EditContext) -> Spelling | None:
    """The count, in code that runs as a rank."""
    count = count_at(source, node, context)
    if context.framework != "torch" or (count and "device_count" not in count.text):
        return count
    dist = module_at(source, node, "torch.distributed")
    return Spelling(f"{dist.text}.get_world_size()", dist.imports)
