"""The project's files as edits see them, and the code that their names refer to."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

from bot.analysis.codebase import Codebase
from bot.analysis.patch import unified
from bot.analysis.resolver import ClassRef, Resolver
from bot.analysis.syntax import Def, defaults_of, dotted_name, last_name
from bot.fixes.source import SourceFile, Splice


@dataclass(frozen=True)
class CodeUnit:
    """A function, a class, or a statement outside any function."""

    source: SourceFile
    node: ast.stmt

    @property
    def parameters(self) -> dict[str, ast.expr | None]:
        """Maps the parameters of a function, or the fields of a class, to their defaults."""
        if isinstance(self.node, Def):
            return {k: v for k, v in defaults_of(self.node.args).items() if k not in ("self", "cls")}
        members = self.node.body if isinstance(self.node, ast.ClassDef) else ()
        return {last_name(each.target): each.value for each in members if isinstance(each, ast.AnnAssign)}


class ProjectFiles:
    def __init__(self, head: Codebase) -> None:
        self.head, self._resolver = head, Resolver(head)
        self.source = cache(lambda path: SourceFile(head, path))
        self.uses = cache(self._uses)

    def edited(self, splices: Collection[Splice]) -> dict[str, bytes]:
        return {path: self.source(path).edited(splices) for path in sorted({each.path for each in splices})}

    def diff(self, splices: Collection[Splice]) -> str:
        edited = self.edited(splices).items()
        return "".join(unified(path, self.source(path).content, content) for path, content in edited)

    def resolve(self, source: SourceFile, dotted: tuple[str, ...]) -> Iterator[CodeUnit]:
        """Yields the statements that define a dotted name of this file, if they can be edited."""
        for (path, node), _ in self._resolver.resolve(source.path, dotted):
            if node in (home := self.source(path)).parents:
                yield CodeUnit(home, home.statement_of(node))

    def _uses(self, unit: CodeUnit) -> list[CodeUnit]:
        source, node = unit.source, unit.node
        heads = [*node.bases, *node.decorator_list] if isinstance(node, ast.ClassDef) else [node]
        names = dict.fromkeys(dotted_name(each) for head in heads for each in ast.walk(head))
        used = [found for name in names for found in self.resolve(source, name)]
        if owner := next((each for each in source.ancestors(node) if isinstance(each, ast.ClassDef)), None):
            members = self._resolver.names_in(ClassRef(source.path, owner))
            own = (name[1] for name in names if name[1:] and name[0] in ("self", "cls"))
            bound = (each[1] for name in own for each in members.get(name, ()))
            methods = (each for each in bound if isinstance(each, Def))
            used += [CodeUnit(source, each) for each in (owner, *methods)]
        return used
