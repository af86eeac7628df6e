"""Small questions about a syntax tree: the names in it, its statements, and which of them hold a line."""

import ast
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

Def = ast.FunctionDef | ast.AsyncFunctionDef
_Node = TypeVar("_Node", bound=ast.AST)
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")


def last_name(node: ast.AST) -> str:
    """Returns `c` for `a.b.c` and for `a.b.c()`, and an empty string for a node with no name."""
    while isinstance(node, ast.Call):
        node = node.func
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def dotted_name(node: ast.AST) -> tuple[str, ...]:
    """Returns `("a", "b")` for a read of `a.b`, and nothing for any other expression."""
    match node:
        case ast.Name(id=name, ctx=ast.Load()):
            return (name,)
        case ast.Attribute(value=value, attr=name) if start := dotted_name(value):
            return (*start, name)
    return ()


def integer(node: ast.AST) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def constant_text(node: ast.AST | None) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else ""


def decorators(node: ast.AST) -> set[str]:
    """The last name of each decorator: `fixture` for `@pytest.fixture(scope="module")`."""
    return set(map(last_name, getattr(node, "decorator_list", ())))


def is_fixture(node: ast.AST) -> bool:
    return any("fixture" in name for name in decorators(node) - {"usefixtures"})


def nodes_of(kind: type[_Node], root: ast.AST) -> list[_Node]:
    return [node for node in ast.walk(root) if isinstance(node, kind)]


def assigned_to(name: str, root: ast.AST) -> list[ast.expr]:
    pairs = (pair for each in all_statements(root) for pair in assignments(each))
    return [value for target, value in pairs if last_name(target) == name]


def assignments(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yields each target with its value, one by one where a tuple is assigned to a tuple."""
    if isinstance(statement, ast.Assign | ast.AnnAssign) and (value := statement.value):
        for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
            match target, value:
                case ast.Tuple(parts), ast.Tuple(given) if len(parts) == len(given):
                    yield from zip(parts, given, strict=True)
                case _:
                    yield target, value


def is_generator(function: ast.AST) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))


def defaults_of(spec: ast.arguments) -> dict[str, ast.expr | None]:
    """Maps each parameter, in order, to its default."""
    plain = [*spec.posonlyargs, *spec.args]
    defaults = [*[None] * (len(plain) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
    return {each.arg: default for each, default in zip([*plain, *spec.kwonlyargs], defaults, strict=True)}


def walk_except(roots: Iterable[ast.AST], is_skipped: Callable[[ast.AST], bool]) -> list[ast.AST]:
    """Like `ast.walk`, but leaves out the skipped nodes and everything inside them."""
    found = [root for root in roots if not is_skipped(root)]
    for node in found:
        found += [child for child in ast.iter_child_nodes(node) if not is_skipped(child)]
    return found


def run_on_import(tree: ast.Module) -> list[ast.AST]:
    """Lists the nodes that lie outside the bodies of functions."""
    bodies = {each for node in all_statements(tree) if isinstance(node, Def) for each in node.body}
    return walk_except([tree], bodies.__contains__)


def undefined_names(tree: ast.Module) -> set[str]:
    """Gives the names that are read where no assignment, definition, import or parameter binds them."""
    top = run_on_import(tree)
    known, found = _bound_names(each for each in top if not isinstance(each, ast.arg)), set()
    for nodes in (top, *([*ast.walk(each)] for each in top if isinstance(each, Def))):
        found |= {each.id for each in nodes if isinstance(each, ast.Name)} - _bound_names(nodes) - known
    return found


def _bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
    return names


def scope_statements(body: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    """The statements of one scope, in order, looking through `if`, `try` and `with`."""
    pending = list(reversed(body))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            pending += reversed([*ast.iter_child_nodes(node)])
        elif isinstance(node, ast.stmt):
            yield node


def spelling(node: ast.AST) -> str:
    """The name that this one node may use. Parameters and strings count, since both can request a fixture."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.arg(name) | ast.Constant(str(name)):
            return name
    return ""


def mentions(nodes: Iterable[ast.AST], without: Container[ast.AST] = ()) -> set[str]:
    return {*map(spelling, walk_except(nodes, without.__contains__))} - {""}


def span(node: ast.stmt | ast.expr) -> range:
    """The node's lines, decorators included."""
    decorators = getattr(node, "decorator_list", None)
    first = decorators[0].lineno if decorators else node.lineno
    return range(first, (node.end_lineno or node.lineno) + 1)


def all_statements(tree: ast.AST) -> list[ast.AST]:
    """Like `ast.walk`, but faster, as it does not enter expressions."""
    found: list[ast.AST] = [tree]
    for node in found:
        for block in _BLOCKS:
            found += getattr(node, block, ())
    return found


def statements_around(tree: ast.Module, line: int) -> list[ast.stmt]:
    """Lists the statements that hold the line, outermost first."""
    found: list[ast.AST] = [tree]
    for node in found:
        for block in (getattr(node, name, ()) for name in _BLOCKS):
            if block and not isinstance(block[0], ast.stmt):
                found += block
            else:
                rest = block[bisect_left(block, line, key=lambda child: span(child)[-1]) :]
                found += [*takewhile(lambda child: line in span(child), rest)]
    return [node for node in found if isinstance(node, ast.stmt)]


def def_around(tree: ast.Module, line: int) -> Def | None:
    return next((node for node in statements_around(tree, line)[::-1] if isinstance(node, Def)), None)


def span_around(tree: ast.Module, line: int) -> range:
    node = def_around(tree, line) or next(iter(statements_around(tree, line)), None)
    return span(node) if node else range(line, line + 1)
