"""Small questions about the nodes of a syntax tree."""

import ast
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TypeVar

Def = ast.FunctionDef | ast.AsyncFunctionDef
_Node = TypeVar("_Node", bound=ast.AST)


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


def decorators(node: ast.AST) -> set[str]:
    """The last name of each decorator: `fixture` for `@pytest.fixture(scope="module")`."""
    return set(map(last_name, getattr(node, "decorator_list", ())))


def nodes_of(kind: type[_Node], root: ast.AST) -> list[_Node]:
    return [node for node in ast.walk(root) if isinstance(node, kind)]


def assigned_to(name: str, root: ast.AST) -> list[ast.expr]:
    return [each.value for each in nodes_of(ast.Assign, root) if last_name(each.targets[0]) == name]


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
    found: list[ast.AST] = [tree]
    for node in found:
        body = node.body if isinstance(node, Def) else ()
        found += [child for child in ast.iter_child_nodes(node) if child not in body]
    return found


def scope_statements(body: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    """The statements of one scope, in order, looking through `if`, `try` and `with`."""
    pending = list(reversed(body))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            pending += reversed([*ast.iter_child_nodes(node)])
        elif isinstance(node, ast.stmt):
            yield node


def mentions(nodes: Iterable[ast.AST], without: Container[ast.AST] = ()) -> set[str]:
    """The names that the code may use. Parameters and strings count, since both can request a fixture."""
    names = set()
    for node in walk_except(nodes, without.__contains__):
        match node:
            case ast.Name(name) | ast.Attribute(_, name) | ast.arg(name) | ast.Constant(str(name)):
                names.add(name)
    return names
