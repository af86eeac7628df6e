"""What the edits to communication between ranks have in common."""

import ast

from bot.analysis.syntax import Def, last_name
from bot.fixes.context import EditContext
from bot.fixes.source import SourceFile
from bot.rules.frameworks import COLLECTIVES
from bot.rules.vocabulary import is_rank_name


def library_functions(context: EditContext) -> list[tuple[SourceFile, Def]]:
    """The functions to edit, those in the traceback first. An edit to a test could change what it expects."""
    units = (each for each in context.code.parts if not context.in_test(each.source.path))
    found = [(each.source, each.node) for each in units if isinstance(each.node, Def)]
    return sorted(found, key=lambda each: not context.in_traceback(*each))


def is_collective(node: ast.AST) -> bool:
    """Whether it calls a collective, or a wrapper that is named after one, such as `all_reduce_mean`."""
    name = f"{last_name(node)}_"
    return isinstance(node, ast.Call) and any(name.startswith(f"{each}_") for each in COLLECTIVES)


def is_rank(node: ast.AST) -> bool:
    return is_rank_name(last_name(node))
