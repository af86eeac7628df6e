"""Whether a change can have altered the reading of a function."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import cache

from bot.analysis.codebase import BaseCodebase, Codebase, Unreadable
from bot.analysis.spans import span
from bot.analysis.syntax import Def
from bot.rules.flow.program import Program
from bot.rules.flow.symbols import Module, Question, bound_by, statements


class Edits:
    def __init__(self, base: BaseCodebase) -> None:
        self._sides = base, base.head
        self._changed = base.restored | {file.path for file in base.diff}
        self._names = cache(self._find_names)
        self._alters = cache(self._answers_differently)

    def alter(self, questions: Set[Question]) -> bool:
        return any(map(self._alters, questions))

    def _answers_differently(self, question: Question) -> bool:
        if isinstance(question, Module):
            old, new = (side.shared(Program).symbols.file(question) for side in self._sides)
            return old != new
        path, name = question
        return path in self._changed and name in self._names(path)

    def _find_names(self, path: str) -> set[str]:
        """Those that are bound by other text, at the top of the file or in a class."""
        old, new = (bindings(side, path) for side in self._sides)
        return {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}


def bindings(codebase: Codebase, path: str) -> dict[str, list[object]]:
    """By name, the text that binds it."""
    found: dict[str, list[object]] = defaultdict(list)
    try:
        tree, lines = codebase.tree(path), codebase.read(path).splitlines()
    except Unreadable:
        return found

    def text(node: ast.AST) -> object:
        held = span(node) if isinstance(node, ast.stmt | ast.expr) else range(1, 1)
        # One line may hold the values of several names.
        return getattr(node, "col_offset", 0), lines[held.start - 1 : held.stop - 1]

    def outline(node: ast.ClassDef) -> list[object]:
        """A class without its methods, which are looked up one by one."""
        head = (*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords))
        return [[*map(text, head)], *(text(part) for part in node.body if not isinstance(part, Def))]

    def scope(body: Sequence[ast.AST], owners: tuple[object, ...]) -> Iterator[tuple[str, object]]:
        for node in statements(body):
            for name, source in bound_by(path, node):
                if isinstance(node, ast.ClassDef):
                    yield name, (owners, outline(node))
                    yield from scope(node.body, (*owners, name, len(found[name])))
                else:
                    yield (
                        name,
                        (owners, source if isinstance(node, ast.Import | ast.ImportFrom) else text(node)),
                    )

    for name, binding in scope(tree.body, ()):
        found[name].append(binding)
    return found
