"""Splits a test file into its tests and everything else."""

import ast
from collections.abc import Sequence

from bot.analysis.pytest_settings import Settings
from bot.analysis.syntax import Def, is_fixture, mentions, span

# The classes around a definition, then its name.
Key = tuple[str, ...]
# With any of these, a module can have tests that its text does not name.
_TEST_MAKERS = frozenset({"*", "__test__", "exec", "globals", "locals", "setattr", "vars"})


class Outline:
    """A file's tests and test classes. One under an `if`, or in another kind of class, counts as a helper."""

    def __init__(self, tree: ast.Module, settings: Settings) -> None:
        self.tree = tree
        self._settings = settings
        # A name may be defined twice.
        self.tests: dict[Key, list[Def]] = {}
        self.classes: dict[Key, list[ast.ClassDef]] = {}
        self._add(tree.body, ())

    def _add(self, body: list[ast.stmt], scope: Key) -> None:
        test_classes = self._test_classes([node for node in body if isinstance(node, ast.ClassDef)])
        for node in body:
            if isinstance(node, Def) and self._is_test(node, in_class=bool(scope)):
                self.tests.setdefault((*scope, node.name), []).append(node)
            elif isinstance(node, ast.ClassDef) and node.name in test_classes:
                self.classes.setdefault((*scope, node.name), []).append(node)
                self._add(node.body, (*scope, node.name))

    def _is_test(self, function: Def, in_class: bool) -> bool:
        # unittest finds `test*` methods whatever `python_functions` says.
        by_unittest = in_class and function.name.startswith("test")
        named = by_unittest or self._settings.names_test_function(function.name)
        return named and not is_fixture(function)

    def _test_classes(self, classes: list[ast.ClassDef]) -> set[str]:
        """Names the classes that pytest or unittest collects, with their subclasses and mixins."""
        names: set[str] = set()
        for node in classes:
            bases = mentions(node.bases)
            built = any(isinstance(member, Def) and member.name == "__init__" for member in node.body)
            is_suffixed = bases and node.name.endswith(("Test", "Tests"))
            named = is_suffixed or self._settings.names_test_class(node.name)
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


def unedited_tests(new: Outline, hunks: Sequence[range]) -> tuple[range, ...]:
    """Returns the lines of each test that no hunk touches, provided that some test is touched."""
    tests = [span(node) for nodes in new.tests.values() for node in nodes]
    # Lines that were taken from the end of a test leave an empty hunk just after it.
    kept = [t for t in tests if not any(t.start < h.stop and h.start < t.stop + (not h) for h in hunks)]
    return tuple(kept) if len(kept) < len(tests) else ()
