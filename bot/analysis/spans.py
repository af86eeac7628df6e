"""Maps between lines, the statements that hold them, and the lines that a change touched."""

import ast
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from bot.analysis.diff import ChangedFile
from bot.analysis.syntax import Def

_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")


def span(node: ast.stmt | ast.expr) -> range:
    """The node's lines, decorators included."""
    decorators = getattr(node, "decorator_list", None)
    first = decorators[0].lineno if decorators else node.lineno
    return range(first, (node.end_lineno or node.lineno) + 1)


def all_statements(tree: ast.Module) -> list[ast.AST]:
    """Like `ast.walk`, but faster, as it does not enter expressions."""
    found: list[ast.AST] = [tree]
    for node in found:
        for block in _BLOCKS:
            found += getattr(node, block, ())
    return found


def statements_around(tree: ast.Module, line: int) -> Iterator[ast.stmt]:
    """Yields the statements that hold the line, outermost first."""
    queue: list[ast.AST] = [tree]
    for node in queue:
        for block in (getattr(node, name, ()) for name in _BLOCKS):
            if block and not isinstance(block[0], ast.stmt):
                queue += block
                continue
            for at in range(bisect_left(block, line, key=lambda child: span(child)[-1]), len(block)):
                if line not in span(block[at]):
                    break
                yield block[at]
                queue.append(block[at])


def def_around(tree: ast.Module, line: int) -> Def | None:
    return next((node for node in [*statements_around(tree, line)][::-1] if isinstance(node, Def)), None)


def span_around(tree: ast.Module, line: int) -> range:
    node = def_around(tree, line) or next(statements_around(tree, line), None)
    return span(node) if node else range(line, line + 1)


def changed_scope(change: Sequence[ChangedFile]) -> dict[str, Collection[int] | None]:
    """The changed lines of each Python file; None for all of a new one."""
    scope: dict[str, Collection[int] | None] = {}
    for file in change:
        if file.deleted or not file.path.endswith(".py"):
            continue
        if file.old_path is None:
            scope[file.path] = None
        elif file.hunks:
            # A deletion touches the lines on both sides of the gap.
            sides = (hunk.new or (hunk.new.start - 1, hunk.new.start) for hunk in file.hunks)
            scope[file.path] = frozenset(line for lines in sides for line in lines)
    return scope
