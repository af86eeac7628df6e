"""A file as it is saved, and changes to it that leave every other byte alone."""

import ast
import io
import os
import re
import tokenize
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.syntax import Def, span, statements_around
from bot.model import Location

Placed = ast.expr | ast.stmt | ast.keyword
# Python ends a line at these alone, and not at a form feed.
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True, order=True)
class Splice:
    """The characters from `start` to `end` become `text`. `line` is the one whose code this changes."""

    path: str
    start: int
    end: int
    text: str
    line: int

    def overlaps(self, other: "Splice") -> bool:
        return self != other and self.path == other.path and self.start < other.end and other.start < self.end


class SourceFile:
    """A file that cannot take an edit reads as empty."""

    def __init__(self, head: Codebase, path: str) -> None:
        self._head, self.path = head, path
        try:
            self.content, self.encoding = _read_for_editing(head, path)
        except (Unreadable, SyntaxError, UnicodeError):
            self.content, self.encoding = b"", "utf-8"
        self.text = self.content.decode(self.encoding)
        self._starts = [0, *(end.end() for end in _LINE_END.finditer(self.text))]

    @cached_property
    def tree(self) -> ast.Module:
        return self._head.tree_or_empty(self.path) if self.content else ast.Module([], [])

    @cached_property
    def mentions_ranksweep(self) -> bool:
        return "ranksweep" in self.text.lower()

    @cached_property
    def preamble(self) -> list[ast.stmt]:
        """The statements of the module that may import something."""
        return [each for each in self.tree.body if not isinstance(each, Def | ast.ClassDef | ast.Assign)]

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt))

    def function_of(self, node: ast.AST) -> Def | None:
        """The function whose body holds the node. Decorators and defaults belong to the outer code."""
        steps = pairwise([node, *self.ancestors(node)])
        return next((outer for inner, outer in steps if isinstance(outer, Def) and inner in outer.body), None)

    def location(self, node: Placed) -> Location:
        return Location(path=self.path, line=node.lineno)

    def at_import(self, node: ast.AST) -> bool:
        return self.function_of(node) is None

    def line(self, number: int) -> str:
        return self.text[self.line_start(number) : self.line_start(number + 1)]

    def line_start(self, number: int) -> int:
        return self._starts[number - 1] if number <= len(self._starts) else len(self.text)

    def line_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset)

    def span(self, node: Placed) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def _offset(self, line: int, column: int) -> int:
        # The tree counts columns in bytes of UTF-8, whatever the file's encoding.
        return self.line_start(line) + len(self.line(line).encode()[:column].decode())

    def segment(self, node: Placed) -> str:
        return self.text[slice(*self.span(node))]

    def replacing(self, node: Placed, text: str) -> Splice:
        return Splice(self.path, *self.span(node), text, node.lineno)

    def stands_alone(self, statement: ast.stmt) -> bool:
        """Whether whole lines can go before and after it, which they cannot in `if a: b` or `a; b`."""
        start, end = self.span(statement)
        before = self.text[self.line_start(statement.lineno) : start]
        after = self.text[end : self.line_start(self.line_at(end) + 1)].strip()
        return not before.strip() and after[:1] in ("", "#") and not self.text.startswith("elif", start)

    def before(self, statement: ast.stmt, *lines: str) -> Splice:
        """Inserts lines before a statement. A leading tab stands for one level of the file's indentation."""
        first = span(statement).start
        # A comment stays with its statement. Those that open the file may name its encoding.
        while first > 3 and self._is_comment(first - 1, statement):
            first -= 1
        at = self.line_start(first)
        return Splice(self.path, at, at, self._block(statement, lines), statement.lineno)

    def _is_comment(self, line: int, above: ast.stmt) -> bool:
        """A line that belongs to an earlier statement is the end of a string."""
        is_free = {*statements_around(self.tree, line)} <= {*self.ancestors(above)}
        return is_free and self.line(line).lstrip().startswith("#")

    def after(self, statement: ast.stmt, *lines: str) -> Splice:
        at, text = self.line_start(span(statement).stop), self._block(statement, lines)
        if not self.text[:at].endswith(("\n", "\r")):
            ending = self._ending(statement)
            text = ending + text.removesuffix(ending)
        return Splice(self.path, at, at, text, statement.lineno)

    def _block(self, beside: ast.stmt, lines: Iterable[str]) -> str:
        margin = self.margin(beside)
        outer = (self.margin(each) for each in self.ancestors(beside) if isinstance(each, ast.stmt))
        step = margin.removeprefix(next((each for each in outer if each != margin), "")) or "    "
        indented = (step + line[1:] if line.startswith("\t") else line for line in lines)
        return "".join(margin + line + self._ending(beside) for line in indented)

    def margin(self, statement: ast.stmt) -> str:
        line = self.line(statement.lineno)
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _ending(self, statement: ast.stmt) -> str:
        found = _LINE_END.search(self.line(statement.lineno)) or _LINE_END.search(self.text)
        return found[0] if found else "\n"

    def edited(self, splices: Iterable[Splice]) -> bytes:
        text = self.text
        for splice in sorted({each for each in splices if each.path == self.path}, reverse=True):
            text = text[: splice.start] + splice.text + text[splice.end :]
        return text.encode(self.encoding, "backslashreplace")

    def original_line(self, splices: Iterable[Splice], line: int) -> int:
        """Maps a line of the edited file back to the original."""
        for splice in sorted({each for each in splices if each.path == self.path}):
            if line > (first := self.line_at(splice.start)):
                removed = len(_LINE_END.findall(self.text, splice.start, splice.end))
                line = max(first, line - len(_LINE_END.findall(splice.text)) + removed)
            elif line == first and splice.end == self.line_start(self.line_at(splice.end)):
                line = self.line_at(splice.end)
        return line


def _read_for_editing(head: Codebase, path: str) -> tuple[bytes, str]:
    file = os.path.join(head.root, path)
    if path not in head.paths or os.path.realpath(file) != file:
        raise Unreadable("it is not a plain file of the repository")
    content = head.read(path)
    encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0] if path.endswith(".py") else "utf-8"
    if content.decode(encoding).encode(encoding) != content:
        raise Unreadable("its encoding would not survive an edit")
    return content, encoding
