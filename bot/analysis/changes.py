"""Tells whether code has changed, and which functions, by comparing syntax trees."""

import ast
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bot.analysis.codebase import BaseCodebase, Codebase, Unreadable
from bot.analysis.diff import ChangedFile
from bot.analysis.resolver import Imported, bound_by
from bot.analysis.syntax import Def, is_generator, run_on_import, scope_statements, span, walk_except


@dataclass(frozen=True)
class BodyChanges:
    """A change to a module that leaves everything outside function bodies as it was."""

    # The first line, in the old text, of each function whose body differs.
    changed: frozenset[int]
    # Maps old line numbers to new ones.
    lines: dict[int, int]

    def moved(self, line: int) -> int:
        known = next((each for each in range(line, 0, -1) if each in self.lines), None)
        return line if known is None else self.lines[known] + line - known


def is_inert(node: object) -> bool:
    """Whether it is a statement that does nothing: `pass`, `...` or a docstring."""
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def same_code(old: object, new: object, ignoring: Container[object] = (), strict: bool = False) -> bool:
    """Compares two nodes, or lists of nodes, apart from layout, comments and the statements in `ignoring`.

    Docstrings and other inert statements count only if `strict`.
    """

    def counts(item: object) -> bool:
        return item not in ignoring and (strict or not is_inert(item))

    pending = [(old, new)]
    while pending:
        old, new = pending.pop()
        # This also tells 1, 1.0 and True apart.
        if type(old) is not type(new):
            return False
        if isinstance(old, list) and isinstance(new, list):
            before, after = [*filter(counts, old)], [*filter(counts, new)]
            if len(before) != len(after):
                return False
            pending += zip(reversed(before), reversed(after), strict=True)
        elif isinstance(old, ast.AST):
            # `kind` only records the prefix of `u"text"`.
            pending += [(getattr(old, name), getattr(new, name)) for name in old._fields if name != "kind"]
        elif old != new:
            return False
    return True


def code_changed(base: BaseCodebase, file: ChangedFile) -> bool:
    """Whether more than comments, docstrings and layout changed in a file. True if that cannot be told."""
    if file.old_path != file.path:
        return True
    first = file.hunks[0].new.start if file.hunks else 0

    def differs() -> bool:
        try:
            old, new = base.exact_tree(file.path), base.head.exact_tree(file.path)
        except Unreadable:
            return True
        return not same_code(old, new, _statements_above(old, first) | _statements_above(new, first))

    return base.memo.whether(("differs", base.stamp(file.path), base.head.stamp(file.path), first), differs)


def body_changes(old: ast.Module, new: ast.Module) -> BodyChanges | None:
    """Finds the functions whose bodies differ. None if anything that runs on import differs too."""
    before, after = ([node for node in run_on_import(tree) if isinstance(node, Def)] for tree in (old, new))
    if not same_code(old, new, {each for node in (*before, *after) for each in node.body}, strict=True):
        return None
    edited = [(a, b) for a, b in zip(before, after, strict=True) if not same_code(a, b, strict=True)]
    # Calling a generator runs none of its body, so a test may have called one without being seen to.
    if any(is_generator(a) != is_generator(b) for a, b in edited):
        return None
    is_edited = {each for pair in edited for node in pair for each in node.body}.__contains__
    lines: dict[int, int] = {}
    for one, other in zip(walk_except([old], is_edited), walk_except([new], is_edited), strict=True):
        if hasattr(one, "lineno") and hasattr(other, "lineno"):
            lines.setdefault(one.lineno, other.lineno)
    return BodyChanges(frozenset(span(node).start for node, _ in edited), lines)


def definition_texts(codebase: Codebase, path: str) -> dict[str, list[object]]:
    """Maps each name at the top of a file or in its classes to the source text that binds it.

    The text is far cheaper to compare and to hash than a tree, and it stays the same when lines move.
    """
    found: dict[str, list[object]] = defaultdict(list)
    lines = codebase.read_or_empty(path).splitlines()

    def text(node: ast.stmt | ast.expr) -> object:
        # The column tells apart the values of several names on one line.
        return node.col_offset, lines[span(node).start - 1 : span(node).stop - 1]

    def add(body: Sequence[ast.AST], owners: tuple[object, ...]) -> None:
        for node in scope_statements(body):
            for name, bound in bound_by(path, node):
                if not isinstance(node, ast.ClassDef):
                    found[name].append((owners, bound if isinstance(bound, Imported) else text(node)))
                    continue
                # Its methods are left out here, as they are looked up one by one.
                head = (*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords))
                rest = (part for part in node.body if not isinstance(part, Def))
                found[name].append((owners, [*map(text, head)], [*map(text, rest)]))
                add(node.body, (*owners, name, len(found[name])))

    add(codebase.tree_or_empty(path).body, ())
    return found


def _statements_above(tree: ast.Module, line: int) -> set[ast.stmt]:
    """The statements and methods that end well above the first changed line, and so need no comparing."""
    bodies = [tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef))]
    return {node for body in bodies for node, following in pairwise(body) if following.lineno < line}
