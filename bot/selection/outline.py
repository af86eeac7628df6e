"""A test file's syntax tree, seen as its tests and everything else."""

import ast
from collections.abc import Container, Iterable

from bot.analysis.pytest_settings import Settings

Function = ast.FunctionDef | ast.AsyncFunctionDef
# The classes around a definition, then its name.
Key = tuple[str, ...]
# Each can give a module tests that its text does not name.
_TEST_MAKERS = frozenset({"*", "__test__", "exec", "globals", "locals", "setattr", "vars"})


def shape(node: object, without: Container[ast.AST] = ()) -> object:
    """Equal for two trees that differ only in layout, comments and docstrings."""
    if isinstance(node, ast.Constant):
        # 1, 1.0 and True are equal.
        return type(node.value), node.value
    if isinstance(node, ast.AST):
        return type(node), *[shape(getattr(node, field, None), without) for field in node._fields]
    if isinstance(node, list):
        return [shape(item, without) for item in node if item not in without and not _is_inert(item)]
    return node


def mentions(nodes: Iterable[ast.AST], without: Container[ast.AST] = ()) -> set[str]:
    """The names that this code may use. Arguments and strings count, since both can ask for a fixture."""
    names = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node in without:
            continue
        match node:
            case ast.Name(name) | ast.Attribute(_, name) | ast.arg(name) | ast.Constant(str(name)):
                names.add(name)
        pending.extend(ast.iter_child_nodes(node))
    return names


class Outline:
    """A definition under an `if`, or in a class that is not plainly a test class, counts as a helper."""

    def __init__(self, tree: ast.Module, settings: Settings) -> None:
        self.tree = tree
        self._settings = settings
        # A name may be defined twice.
        self.tests: dict[Key, list[Function]] = {}
        self.classes: dict[Key, list[ast.ClassDef]] = {}
        self._add(tree.body, ())

    def _add(self, body: list[ast.stmt], scope: Key) -> None:
        test_classes = self._test_classes([node for node in body if isinstance(node, ast.ClassDef)])
        for node in body:
            if isinstance(node, Function) and self._is_test(node, in_class=bool(scope)):
                self.tests.setdefault((*scope, node.name), []).append(node)
            elif isinstance(node, ast.ClassDef) and node.name in test_classes:
                self.classes.setdefault((*scope, node.name), []).append(node)
                self._add(node.body, (*scope, node.name))

    def _is_test(self, function: Function, in_class: bool) -> bool:
        # unittest finds `test*` methods whatever `python_functions` says.
        by_unittest = in_class and function.name.startswith("test")
        named = by_unittest or self._settings.names_test_function(function.name)
        return named and not any("fixture" in name for name in mentions(function.decorator_list))

    def _test_classes(self, classes: list[ast.ClassDef]) -> set[str]:
        """Those that pytest or unittest collects, with their subclasses and their mixins."""
        names: set[str] = set()
        for node in classes:
            bases = mentions(node.bases)
            built = any(isinstance(member, Function) and member.name == "__init__" for member in node.body)
            named = self._settings.names_test_class(node.name) or (
                bases and node.name.endswith(("Test", "Tests"))
            )
            if (named and not built) or bases & names or any("TestCase" in base for base in bases):
                names.add(node.name)
        for node in reversed(classes):
            if node.name in names:
                names |= mentions(node.bases)
        return names


def may_hold_tests(tree: ast.Module, settings: Settings) -> bool:
    """False only for a file that plainly has none, such as a `test_utils.py` of plain functions."""
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef(bases=[_, *_]):
                return True
            case ast.alias(name, alias):
                name = alias or name
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name):
                pass
            case _:
                continue
        named = settings.names_test_function(name) or settings.names_test_class(name)
        if named or "Test" in name or name in _TEST_MAKERS:
            return True
    return False


def _is_inert(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
