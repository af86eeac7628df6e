"""The project's files as edits see them, and what the names in them stand for."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.modules import Modules
from bot.analysis.patch import unified
from bot.analysis.syntax import Def
from bot.fixes.source import SourceFile, Splice

_MAX_REEXPORTS = 4


@dataclass(frozen=True)
class CodeUnit:
    """A function, a class or a statement outside any function."""

    source: SourceFile
    node: ast.stmt


class ProjectFiles:
    def __init__(self, head: Codebase) -> None:
        self.head = head
        self._modules = Modules(head)
        self.source = cache(self._source)
        self.uses = cache(self._uses)
        self._bindings = cache(_bindings)

    def _source(self, path: str) -> SourceFile:
        """Empty where the file cannot take an edit."""
        try:
            return SourceFile.of(self.head, path)
        except Unreadable:
            return SourceFile(path, b"")

    def edited(self, splices: Collection[Splice]) -> dict[str, bytes]:
        return {path: self.source(path).edited(splices) for path in sorted({each.path for each in splices})}

    def diff(self, splices: Collection[Splice]) -> str:
        edited = self.edited(splices).items()
        return "".join(unified(path, self.source(path).content, content) for path, content in edited)

    def _uses(self, part: CodeUnit) -> list[CodeUnit]:
        """The constants, functions and classes that it names, in its own file or through an import."""
        source, node = part.source, part.node
        heads = [*node.bases, *node.decorator_list] if isinstance(node, ast.ClassDef) else [node]
        chains = dict.fromkeys(_chain(each) for head in heads for each in ast.walk(head))
        owner = next((each for each in source.ancestors(node) if isinstance(each, ast.ClassDef)), None)
        members = [chain[1] for chain in chains if chain[1:] and chain[0] in ("self", "cls")]
        methods = self._bindings(owner) if owner else {}
        return [
            *(found for chain in chains if chain for found in self.resolve(source, chain)),
            *([CodeUnit(source, owner)] if owner else []),
            *(
                CodeUnit(source, each)
                for name in members
                for each, _ in methods.get(name, ())
                if isinstance(each, Def)
            ),
        ]

    def resolve(self, source: SourceFile, chain: tuple[str, ...], depth: int = 0) -> Iterator[CodeUnit]:
        """The statements that define a dotted name of this file."""
        bindings = self._bindings(source.tree)
        for node, alias in bindings.get(chain[0]) or bindings.get("*", []):
            if alias is None:
                yield CodeUnit(source, node)
            elif depth < _MAX_REEXPORTS:
                level = node.level if isinstance(node, ast.ImportFrom) else 0
                dotted = [*_imported(node, alias, chain[0]), *chain[1:]]
                for cut in reversed(range(not level, len(dotted))):
                    if path := self._modules.resolve(source.path, ".".join(dotted[:cut]), level):
                        yield from self.resolve(self.source(path), tuple(dotted[cut:]), depth + 1)
                        break


def _imported(node: ast.stmt, alias: ast.alias, name: str) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [*(node.module.split(".") if node.module else ()), name if alias.name == "*" else alias.name]
    return alias.name.split(".") if alias.asname else [name]


def _chain(node: ast.AST) -> tuple[str, ...]:
    match node:
        case ast.Name(id=name, ctx=ast.Load()):
            return (name,)
        case ast.Attribute(value=value, attr=name) if start := _chain(value):
            return (*start, name)
    return ()


def top_level(node: ast.AST) -> Iterator[ast.stmt]:
    """The simple statements and definitions of a module, also those under `if` and `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            yield from top_level(child)
        elif isinstance(child, ast.stmt):
            yield child


def _bindings(scope: ast.AST) -> dict[str, list[tuple[ast.stmt, ast.alias | None]]]:
    found: dict[str, list[tuple[ast.stmt, ast.alias | None]]] = defaultdict(list)
    for node in top_level(scope):
        if isinstance(node, Def | ast.ClassDef):
            found[node.name].append((node, None))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                found[alias.asname or alias.name.partition(".")[0]].append((node, alias))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for name in ast.walk(node):
                if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                    found[name.id].append((node, None))
    return dict(found)
