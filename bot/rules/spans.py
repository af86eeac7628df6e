"""Which lines belong together, and which of them a change touched."""

import ast
from collections.abc import Collection, Iterator, Sequence

from bot.change.diff import ChangedFile

_Def = ast.FunctionDef | ast.AsyncFunctionDef


def span(node: ast.stmt | ast.expr) -> range:
    """Its lines, decorators included."""
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or node.lineno) + 1)


def statements_around(tree: ast.Module, line: int) -> Iterator[ast.stmt]:
    """Outermost first."""
    queue: list[ast.AST] = [tree]
    for node in queue:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt) and line in span(child):
                yield child
                queue.append(child)
            elif isinstance(child, ast.ExceptHandler | ast.match_case):
                queue.append(child)


def def_around(tree: ast.Module, line: int) -> _Def | None:
    """The innermost."""
    return next((node for node in [*statements_around(tree, line)][::-1] if isinstance(node, _Def)), None)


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
