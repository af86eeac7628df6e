"""Judges a test's failure on ranks that we added by the other tests of its file, which pass there."""

import ast
from collections.abc import Container, Iterator
from dataclasses import replace

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import Def, all_statements, last_name, mentions, nodes_of, statements_around
from bot.diagnose.evidence import Evidence
from bot.diagnose.fixed_sizes import assertion_at
from bot.diagnose.signs import own_code
from bot.model import Level, Location, Status
from bot.probe.ranks.resizing import is_size
from bot.run.results import Grid, entry_id, family
from bot.run.topology import Topology


def passing_siblings(test: str, on: Topology, grid: Grid) -> Iterator[str]:
    """Yields those that run most of the project's functions that this test runs."""
    results = grid.runs[on].tests
    ran = {*own_code(results[test])}
    for other, result in results.items():
        is_sibling = entry_id(other) == entry_id(test) and family(other) != family(test)
        has_passed = result.status is Status.PASSED and on.devices in result.ranks
        if is_sibling and has_passed and 2 * len(ran & {*result.ran}) > len(ran):
            yield other


def with_same_check(test: str, place: Location, on: Topology, grid: Grid, head: Codebase) -> str:
    """Gives a sibling that passes the assertion there, or one that works its expectation out alike."""
    tree, checked = head.tree_or_empty(place.path), assertion_at(place, head)
    is_conditional = any(isinstance(each, ast.If) for each in statements_around(tree, place.line))
    own = _function_of(test, tree)
    if not checked or not own or is_conditional:
        return ""
    helper = None if _gives_numbers(own) else head.function_at(place)
    names = {each.name for each in _functions(tree)}
    sides = _computed_sides(checked, names)
    for other in passing_siblings(test, on, grid):
        functions = _with_helpers(_function_of(other, tree), tree)
        checks = (each for function in functions for each in all_statements(function))
        if helper in functions or any(sides & _computed_sides(each, names) for each in checks):
            return other
    return ""


def with_sibling(evidence: Evidence, grid: Grid) -> Evidence:
    result = grid.row(evidence.test).get(evidence.example)
    if not result or not result.sibling or not evidence.failure:
        return evidence
    hint = f"`{result.sibling.rpartition('::')[2]}`, which is written alike, passes there."
    return replace(evidence, hints=(*evidence.hints, hint), level_if_new=Level.WARNING)


def _functions(tree: ast.Module) -> list[Def]:
    return [each for each in all_statements(tree) if isinstance(each, Def)]


def _function_of(test: str, tree: ast.Module) -> Def | None:
    found = [each for each in _functions(tree) if each.name == family(test).rpartition("::")[2]]
    return found[0] if len(found) == 1 else None


def _with_helpers(function: Def | None, tree: ast.Module) -> list[Def]:
    found = [function] if function else []
    for each in found:
        named = mentions([each])
        found += [other for other in _functions(tree) if other.name in named and other not in found]
    return found


def _gives_numbers(test: Def) -> bool:
    """Whether it may hand a helper what to expect. Options have a name, and an assertion keeps its own."""
    calls = (
        each for line in test.body if not isinstance(line, ast.Assert) for each in nodes_of(ast.Call, line)
    )
    for call in calls:
        given = (value for name, value in _arguments(call) if not name or _is_an_expectation(name))
        if any(isinstance(each, ast.List) or not nodes_of(ast.Name, each) for each in given):
            return True
    return False


def _arguments(call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    """Yields them with their keywords, or with their keys if they are entries of a dictionary."""
    for each in call.args:
        if isinstance(each, ast.Dict):
            keys = (key.value if isinstance(key, ast.Constant) else None for key in each.keys)
            yield from zip((key if isinstance(key, str) else "" for key in keys), each.values, strict=True)
        else:
            yield "", each
    yield from ((each.arg, each.value) for each in call.keywords if each.arg)


def _is_an_expectation(name: str) -> bool:
    return name.startswith(("exp", "want", "ref")) and not is_size(name)


def _computed_sides(check: ast.AST, own: Container[str]) -> set[str]:
    """Gives the sides of an assertion that call one of the file's `own` functions, such as a reference."""
    match check:
        case ast.Assert(inner) | ast.Expr(inner):
            return _computed_sides(inner, own)
        case ast.Compare(left, [ast.Eq()], [right]) | ast.Call(args=[left, right, *_]):
            calls = (each for each in (left, right) if isinstance(each, ast.Call))
            return {ast.dump(each) for each in calls if last_name(each) in own}
    return set()
