"""What an edit of a Python file has changed: nothing, the bodies of some functions, or more."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from bot.analysis.syntax import first_line

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class Edit:
    # The first lines, in the old text, of the functions whose bodies differ.
    changed: set[int] = field(default_factory=set)
    # From old lines to new ones.
    lines: dict[int, int] = field(default_factory=dict)

    def moved(self, line: int) -> int:
        known = next((each for each in range(line, 0, -1) if each in self.lines), None)
        return line if known is None else self.lines[known] + line - known


def parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            # Some errors show only here, and in a function that never runs they stop the import all the same.
            compile(tree := ast.parse(source), "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree


def compare(old: ast.Module, new: ast.Module) -> Edit | None:
    """None if anything differs that runs on import."""
    edit = Edit()
    try:
        return edit if _is_same(old, new, edit, in_function=False) else None
    except RecursionError:
        return None


def _is_same(old: object, new: object, edit: Edit, in_function: bool) -> bool:
    if type(old) is not type(new):
        return False
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(
            _is_same(*pair, edit, in_function) for pair in zip(old, new, strict=True)
        )
    if not isinstance(old, ast.AST) or not isinstance(new, ast.AST):
        return old == new
    if hasattr(old, "lineno") and hasattr(new, "lineno"):
        edit.lines.setdefault(old.lineno, new.lineno)
    for name, value in ast.iter_fields(old):
        if name == "body" and isinstance(old, Function) and isinstance(new, Function) and not in_function:
            if not _is_same(old.body, new.body, edit, in_function=True):
                edit.changed.add(first_line(old))
                # Calling a generator runs none of its body.
                if _yields(old) != _yields(new):
                    return False
        elif not _is_same(value, getattr(new, name), edit, in_function):
            return False
    return True


def _yields(function: Function) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))


def outline(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run on import: all but the bodies of functions."""
    due = [node]
    while due:
        yield (node := due.pop())
        skipped = node.body if isinstance(node, Function) else ()
        due += [child for child in ast.iter_child_nodes(node) if child not in skipped]
