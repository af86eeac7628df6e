"""What a name at the top of a file, or in a class, stands for."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import NamedTuple

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.modules import Modules
from bot.analysis.syntax import Def

# The rules know these by name, also in a repository that holds their source.
_FRAMEWORKS = frozenset({"jax", "numpy", "torch"})
_MAX_BASES = 12


class Module(NamedTuple):
    """A module as `importer` names it. It may lie outside the project."""

    importer: str
    name: str
    level: int = 0

    def child(self, name: str) -> "Module":
        return self._replace(name=f"{self.name}.{name}".lstrip("."))


class Class(NamedTuple):
    path: str
    node: ast.ClassDef


class Binding(NamedTuple):
    path: str
    node: Def | ast.ClassDef | ast.expr


class Imported(NamedTuple):
    module: Module
    # Empty for the module itself.
    member: str = ""


# Which file a module is, or what a name stands for in a file or in one of its classes.
Question = Module | tuple[str, str]


def statements(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The statements of one scope, those under `if`, `try` and `with` included."""
    pending = list(reversed(body))
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            blocks = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.stmt | ast.ExceptHandler)]
            pending += reversed(blocks)


def imports(path: str, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Imported]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield (
                alias.asname or alias.name,
                Imported(Module(path, node.module or "", node.level), alias.name),
            )
        else:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or name, Imported(Module(path, name))


class Symbols:
    def __init__(self, codebase: Codebase) -> None:
        self.codebase = codebase
        self._modules = codebase.shared(Modules)
        self._files: dict[Module, str | None] = {}
        self._tables: dict[str | Class, dict[str, list[Binding | Imported]]] = {}
        self._lineages: dict[Class, tuple[list[Class], set[Question]]] = {}
        self._asked: set[Question] = set()

    @contextmanager
    def noting(self) -> Iterator[set[Question]]:
        """Gathers what is looked up meanwhile, found or not. A reading depends on nothing else."""
        outer, self._asked = self._asked, set()
        try:
            yield self._asked
        finally:
            self._asked = outer

    def file(self, module: Module) -> str | None:
        self._asked.add(module)
        if module not in self._files:
            framework = not module.level and module.name.partition(".")[0] in _FRAMEWORKS
            self._files[module] = None if framework else self._modules.resolve(*module)
        return self._files[module]

    def top_level(self, path: str, name: str) -> list[Binding | Imported]:
        table = self._table(path)
        self._asked.add((path, name))
        if name in table:
            return table[name]
        self._asked.add((path, "*"))
        for star in table.get("*", ()):
            if isinstance(star, Imported) and (file := self.file(star.module)):
                self._asked.add((file, name))
                if name in self._table(file):
                    return self._table(file)[name]
        return []

    def member(self, classes: Sequence[Class], name: str) -> tuple[Class, Binding] | None:
        for owner in classes:
            self._asked.add((owner.path, name))
            for found in reversed(self._table(owner).get(name, ())):
                if isinstance(found, Binding) and not _is_setter(found.node):
                    return owner, found
        return None

    def attributes(self, cls: Class) -> list[str]:
        """The names that the body of the class sets to a literal."""
        table = self._table(cls)
        return [name for name, (*_, last) in table.items() if isinstance(last[1], ast.Constant)]

    def lineage(self, cls: Class) -> list[Class]:
        """The class and those of its ancestors that the project defines."""
        if cls not in self._lineages:
            found = [cls]
            with self.noting() as asked:
                for path, node in found:
                    asked.add((path, node.name))
                    for base in node.bases:
                        parent = self._class(path, base)
                        if parent and parent not in found and len(found) < _MAX_BASES:
                            found.append(parent)
            self._lineages[cls] = found, asked
        found, asked = self._lineages[cls]
        self._asked |= asked
        return found

    def fixture(self, path: str, name: str) -> Binding | None:
        conftests = [str(folder / "conftest.py") for folder in PurePosixPath(path).parents]
        self._asked.update((file, name) for file in conftests)
        for file in (path, *(file for file in conftests if file in self.codebase.paths)):
            for found in self.top_level(file, name):
                if isinstance(found, Binding) and "fixture" in decorators(found.node):
                    return found
        return None

    def _class(self, path: str, base: ast.expr) -> Class | None:
        found: Binding | Imported | None = None
        match base:
            case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)):
                found = next(iter(self.top_level(path, name)), None)
            case ast.Attribute(value=ast.Name(id=owner), attr=name):
                for module in self.top_level(path, owner):
                    if isinstance(module, Imported):
                        found = Imported(
                            module.module.child(module.member) if module.member else module.module, name
                        )
        for _ in range(_MAX_BASES):
            if isinstance(found, Imported) and (file := self.file(found.module)):
                found = next(iter(self.top_level(file, found.member)), None)
        if isinstance(found, Binding) and isinstance(found.node, ast.ClassDef):
            return Class(found.path, found.node)
        return None

    def _table(self, scope: str | Class) -> dict[str, list[Binding | Imported]]:
        if scope not in self._tables:
            table = self._tables[scope] = {}
            try:
                path, node = scope if isinstance(scope, Class) else (scope, self.codebase.tree(scope))
            except Unreadable:
                return table
            for statement in statements(node.body):
                for name, found in bound_by(path, statement):
                    table.setdefault(name, []).append(found)
        return self._tables[scope]


def decorators(node: ast.AST) -> set[str]:
    """The last name of each: `fixture` for `@pytest.fixture(scope="module")`."""
    called = (d.func if isinstance(d, ast.Call) else d for d in getattr(node, "decorator_list", ()))
    return {getattr(d, "attr", None) or getattr(d, "id", "") for d in called}


def _is_setter(node: ast.AST) -> bool:
    return "setter" in decorators(node)


def bound_by(path: str, node: ast.AST) -> Iterator[tuple[str, Binding | Imported]]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name, Binding(path, node)
        case ast.Import() | ast.ImportFrom():
            yield from imports(path, node)
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            yield name, Binding(path, value)
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            pairs = zip(targets, values, strict=False)
            yield from ((t.id, Binding(path, value)) for t, value in pairs if isinstance(t, ast.Name))
        case ast.Assign(targets=targets, value=value):
            yield from ((t.id, Binding(path, value)) for t in targets if isinstance(t, ast.Name))
