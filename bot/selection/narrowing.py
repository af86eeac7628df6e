"""Which tests of a changed test file the change cannot affect."""

import ast
from collections.abc import Mapping, Sequence

from bot.analysis.changes import same_code
from bot.analysis.resolver import Imported, imported_by
from bot.analysis.syntax import Def, mentions, span
from bot.selection.outline import Key, Outline

# The import of one name: that name, what it is called here, and its source.
_Import = tuple[str, str, Imported]


def unaffected_tests(old: Outline, new: Outline) -> tuple[range, ...] | None:
    """Returns the lines of each test that is unchanged and uses nothing that changed.

    The result is empty if any test may be affected, and None if no test is.
    """
    added_classes = _only_in(new.classes, old.classes)
    removed_classes = _only_in(old.classes, new.classes)
    keys = old.tests.keys() | new.tests.keys()
    edited = {key for key in keys if not same_code(old.tests.get(key), new.tests.get(key))}
    own_old = _own_imports(old, new, [*removed_classes, *_functions(old, edited)])
    own_new = _own_imports(new, old, [*added_classes, *_functions(new, edited)])
    apart: set[ast.AST] = {*added_classes, *removed_classes, *_functions(old), *_functions(new)}
    if not same_code(_shared_code(old, own_old), _shared_code(new, own_new), apart):
        return ()

    used_by_helpers = mentions([new.tree], apart)
    uses = {key: mentions(functions) for key, functions in new.tests.items()}
    rebound = {*own_old.values(), *own_new.values()}
    if not rebound.isdisjoint(used_by_helpers.union(*(uses[key] for key in uses.keys() - edited))):
        return ()

    touched = {key[-1] for key in edited} | {node.name for node in (*added_classes, *removed_classes)}
    affected = (edited & uses.keys()) | _newly_inherited(new, added_classes, edited - uses.keys())
    while callers := {key for key in uses.keys() - affected if uses[key] & touched}:
        affected |= callers
        touched |= {key[-1] for key in callers}
    if touched & used_by_helpers:
        return ()
    # A new class may have only inherited tests.
    if not affected and not added_classes:
        return None
    return tuple(sorted(map(span, _functions(new, uses.keys() - affected)), key=lambda lines: lines.start))


def unedited_tests(new: Outline, hunks: Sequence[range]) -> tuple[range, ...]:
    """Returns the lines of each test that no hunk touches, provided that some test is touched."""
    tests = list(map(span, _functions(new)))
    # Lines that were taken from the end of a test leave an empty hunk just after it.
    kept = [t for t in tests if not any(t.start < h.stop and h.start < t.stop + (not h) for h in hunks)]
    return tuple(kept) if len(kept) < len(tests) else ()


def _only_in(classes: Mapping[Key, list[ast.ClassDef]], others: Mapping[Key, object]) -> list[ast.ClassDef]:
    return [node for key in classes.keys() - others.keys() for node in classes[key]]


def _functions(outline: Outline, keys: set[Key] | None = None) -> list[Def]:
    return [node for key, nodes in outline.tests.items() if keys is None or key in keys for node in nodes]


def _newly_inherited(new: Outline, added_classes: Sequence[ast.ClassDef], removed: set[Key]) -> set[Key]:
    """Finds the tests of a base class that a new class inherits, or a class that lost its override."""

    def ancestors(classes: Sequence[ast.ClassDef]) -> set[str]:
        names = mentions(base for node in classes for base in node.bases)
        for key, nodes in reversed(new.classes.items()):
            if key[-1] in names:
                names |= mentions(base for node in nodes for base in node.bases)
        return names

    bases = ancestors(added_classes)
    uncovered = {(base, key[-1]) for key in removed for base in ancestors(new.classes.get(key[:-1], []))}
    return {key for key in new.tests if not bases.isdisjoint(key[:-1]) or key[-2:] in uncovered}


def _own_imports(outline: Outline, other: Outline, changed: Sequence[ast.AST]) -> dict[_Import, str]:
    """The imports that only this version has and its changed tests use. An unused one may have effects."""
    shared, used = {each for node in other.tree.body for each, _ in _imports(node)}, mentions(changed)
    imports = (pair for node in outline.tree.body for pair in _imports(node))
    return {each: name for each, name in imports if each not in shared and name in used}


def _imports(statement: ast.stmt) -> list[tuple[_Import, str]]:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return []
    pairs = zip(statement.names, imported_by("", statement), strict=True)
    found = [((alias.name, name, source), name) for alias, (name, source) in pairs]
    return sorted(found) if isinstance(statement, ast.ImportFrom) else found


def _shared_code(outline: Outline, own_imports: Mapping[_Import, str]) -> list[object]:
    """Lists the module's statements with its imports split by name. Order counts, as imports have effects."""
    shared: list[object] = []
    for statement in outline.tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            shared += [each for each, _ in _imports(statement) if each not in own_imports]
        else:
            shared.append(statement)
    return shared
