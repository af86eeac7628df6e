"""Resolves a name in a file or a class to its definition, following the project's own imports."""

import ast
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from bot.analysis.codebase import Codebase
from bot.analysis.folders import above, join
from bot.analysis.modules import Modules
from bot.analysis.syntax import Def, assignments, decorators, dotted_name, nodes_of, scope_statements

_MAX_BASES = 12
_MAX_IMPORTS_FOLLOWED = 64


class ModuleRef(NamedTuple):
    """A module as the file `importer` names it. It may lie outside the project."""

    importer: str
    name: str
    level: int = 0

    def child(self, name: str) -> "ModuleRef":
        return self._replace(name=f"{self.name}.{name}".lstrip("."))


class ClassRef(NamedTuple):
    path: str
    node: ast.ClassDef


class Definition(NamedTuple):
    path: str
    # A function, a class, or the value that is assigned.
    node: Def | ast.ClassDef | ast.expr


class Unpacked(NamedTuple):
    """A name that gets an unknown part of a value, as in `a, b = sizes()`."""

    path: str
    node: ast.Name


class Imported(NamedTuple):
    module: ModuleRef
    # Empty for the module itself.
    member: str = ""


Bound = Definition | Unpacked | Imported
# The lookup of a module's file, or of a name in a file or in one of its classes.
Lookup = ModuleRef | tuple[str, str]


class Resolver:
    def __init__(self, codebase: Codebase, external: Container[str] = ()) -> None:
        """Imports of the `external` packages are not followed, even if the project holds their source."""
        self.codebase, self._external = codebase, external
        self._modules = codebase.shared(Modules)
        self._files: dict[ModuleRef, str | None] = {}
        self._scopes: dict[str | ClassRef, dict[str, list[Bound]]] = {}
        self._ancestries: dict[ClassRef, tuple[list[ClassRef], set[Lookup]]] = {}
        self._lookups: set[Lookup] = set()

    @contextmanager
    def recording(self) -> Iterator[set[Lookup]]:
        """Collects every lookup made in the block, found or not, so that its result can be cached."""
        outer, self._lookups = self._lookups, set()
        try:
            yield self._lookups
        finally:
            self._lookups = outer

    def file(self, module: ModuleRef) -> str | None:
        self._lookups.add(module)
        if module not in self._files:
            is_external = not module.level and module.name.partition(".")[0] in self._external
            self._files[module] = None if is_external else self._modules.resolve(*module)
        return self._files[module]

    def names_in(self, scope: str | ClassRef) -> dict[str, list[Bound]]:
        """What each name is bound to at the top of a file or in the body of a class, in order."""
        if scope not in self._scopes:
            names = self._scopes[scope] = {}
            path, node = scope if isinstance(scope, ClassRef) else (scope, self.codebase.tree_or_empty(scope))
            for statement in scope_statements(node.body):
                for name, found in bound_by(path, statement):
                    names.setdefault(name, []).append(found)
        return self._scopes[scope]

    def top_level(self, path: str, name: str) -> list[Definition | Imported]:
        """The values that a file binds to a name, itself or by one `import *`."""
        found = self._bound(path, name)
        for star in () if found else self._bound(path, "*"):
            if not found and isinstance(star, Imported) and (file := self.file(star.module)):
                found = self._bound(file, name)
        return [each for each in found if not isinstance(each, Unpacked)]

    def resolve(
        self, path: str, dotted: tuple[str, ...], seen: set[object] | None = None
    ) -> Iterator[tuple[Definition | Unpacked, tuple[str, ...]]]:
        """Yields the definitions of a dotted name through imports, each with the attributes left over."""
        seen = set() if seen is None else seen
        if not dotted or (path, dotted) in seen or len(seen) > _MAX_IMPORTS_FOLLOWED:
            return
        seen.add((path, dotted))
        for found in self._bound(path, dotted[0]) or self._bound(path, "*"):
            if not isinstance(found, Imported):
                yield found, dotted[1:]
                continue
            module, member = found.module, dotted[0] if found.member == "*" else found.member
            parts = [*filter(None, (*module.name.split("."), member, *dotted[1:]))]
            # The longest prefix that names a module wins.
            for cut in reversed(range(not module.level, len(parts))):
                if file := self.file(module._replace(name=".".join(parts[:cut]))):
                    yield from self.resolve(file, tuple(parts[cut:]), seen)
                    break

    def member(self, classes: Sequence[ClassRef], name: str) -> tuple[ClassRef, Definition] | None:
        for owner in classes:
            self._lookups.add((owner.path, name))
            for found in reversed(self.names_in(owner).get(name, ())):
                if isinstance(found, Definition) and "setter" not in decorators(found.node):
                    return owner, found
        return None

    def ancestry(self, cls: ClassRef) -> list[ClassRef]:
        if cls not in self._ancestries:
            found = [cls]
            with self.recording() as lookups:
                for path, node in found:
                    lookups.add((path, node.name))
                    for base in node.bases:
                        parent = self.base_class(path, base)
                        if parent and parent not in found and len(found) < _MAX_BASES:
                            found.append(parent)
            self._ancestries[cls] = found, lookups
        found, lookups = self._ancestries[cls]
        self._lookups |= lookups
        return found

    def fixture(self, path: str, name: str) -> Definition | None:
        conftests = [join(folder, "conftest.py") for folder in above(path)]
        self._lookups.update((file, name) for file in conftests)
        for file in (path, *(file for file in conftests if file in self.codebase.paths)):
            for found in self.top_level(file, name):
                if isinstance(found, Definition) and "fixture" in decorators(found.node):
                    return found
        return None

    def _bound(self, path: str, name: str) -> list[Bound]:
        self._lookups.add((path, name))
        return self.names_in(path).get(name, [])

    def base_class(self, path: str, base: ast.expr) -> ClassRef | None:
        name = base.value if isinstance(base, ast.Subscript) else base
        match next(self.resolve(path, dotted_name(name)), None):
            case Definition(file, ast.ClassDef() as node), ():
                return ClassRef(file, node)
        return None


def bound_by(path: str, node: ast.AST) -> Iterator[tuple[str, Bound]]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name, Definition(path, node)
        case ast.Assign() | ast.AnnAssign():
            for part, given in assignments(node):
                for stored in (each for each in nodes_of(ast.Name, part) if type(each.ctx) is ast.Store):
                    yield stored.id, Definition(path, given) if stored is part else Unpacked(path, stored)
        case _:
            yield from imported_by(path, node)


def imported_by(path: str, node: ast.AST) -> Iterator[tuple[str, Imported]]:
    """Yields each name that an import statement binds, and nothing for any other node."""
    if isinstance(node, ast.ImportFrom):
        module = ModuleRef(path, node.module or "", node.level)
        yield from ((alias.asname or alias.name, Imported(module, alias.name)) for alias in node.names)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or name, Imported(ModuleRef(path, name))
