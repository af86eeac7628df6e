"""Finds the statements of a function that bear on those which depend on the topology."""

import ast
from collections.abc import Collection, Mapping, Sequence

from bot.analysis.syntax import Def, dotted_name

Variable = tuple[str, ...]
_JUMPS = ast.Return | ast.Break | ast.Continue | ast.Yield


def bearing_on(
    dependent: Collection[ast.stmt], own_nodes: Mapping[ast.stmt, Sequence[ast.AST]]
) -> set[ast.stmt]:
    """Gives those that feed them, use their results, decide whether they run, or run under their test."""
    reads = {each: variables(nodes) for each, nodes in own_nodes.items()}
    writes = {each: _written(each, nodes) for each, nodes in own_nodes.items()}
    found = {*_along(dependent, reads, writes), *_along(dependent, writes, reads)}
    below = {each for outer in dependent for each in ast.walk(outer)}
    for statement in own_nodes:
        if statement in below or any(
            each in dependent or isinstance(each, _JUMPS) for each in ast.walk(statement)
        ):
            found.add(statement)
    return found


def variables(nodes: Sequence[ast.AST]) -> set[Variable]:
    """Gives the variables and attributes that are read or written, without those that are called."""
    owners = {each.value for each in nodes if isinstance(each, ast.Attribute)}
    called = {each.func for each in nodes if isinstance(each, ast.Call)}
    whole = [each for each in nodes if each not in owners and each not in called]
    whole += [each.value for each in called if isinstance(each, ast.Attribute)]
    names = {(each.id,) if isinstance(each, ast.Name) else dotted_name(each) for each in whole}
    return names - {(), ("self",)}


def _written(statement: ast.stmt, nodes: Sequence[ast.AST]) -> set[Variable]:
    """A call whose result is unused is there to change what it is given."""
    if isinstance(statement, ast.Expr):
        return variables(nodes)
    stored = (each for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store))
    defined = {(statement.name,)} if isinstance(statement, Def | ast.ClassDef) else set()
    return variables([node for each in stored for node in ast.walk(each)]) | defined


def _along(
    start: Collection[ast.stmt],
    out_of: Mapping[ast.stmt, set[Variable]],
    into: Mapping[ast.stmt, set[Variable]],
) -> set[ast.stmt]:
    found, new = set(start), set(start)
    while new:
        passed = {variable for each in new for variable in out_of[each]}
        new = {each for each in into if each not in found and not passed.isdisjoint(into[each])}
        found |= new
    return found
