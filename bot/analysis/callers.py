"""Finds the functions that can lead to a changed one, by following names through the code that ran.

What a test was seen to run is not enough: a call to a memoised function runs none of its body.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from bot.analysis.syntax import Def, assigned_to, nodes_of, run_on_import, span
from bot.probe.names import is_test_code

# A file, and the first line of a function in it.
Start = tuple[str, int]

# Any other decorator may register the function where no name leads to it.
_PLAIN_DECORATOR = re.compile(
    r"(\w+\.)*(partial\((\w+\.)*)?"
    r"(p?jit|pmap|vmap|shard_map|no_grad|fixture|(static|class)method|(lru_)?cache|contextmanager)\b"
)


@dataclass(frozen=True)
class _Callee:
    start: Start
    name: str
    mentions: frozenset[str]
    is_test: bool
    # Its effects or its callers cannot be followed by name.
    escapes: bool


class Callers:
    def __init__(self, modules: Mapping[str, ast.Module], has_run: Callable[[Start], bool]) -> None:
        self._nodes: dict[Start, _Callee] = {}
        self._on_import: set[str] = set()
        for path, module in modules.items():
            nodes = run_on_import(module)
            exports = {each for names in assigned_to("__all__", module) for each in ast.walk(names)}
            self._on_import.update(_mentions(node for node in nodes if node not in exports))
            for function in (node for node in nodes if isinstance(node, Def)):
                if has_run(start := (path, span(function).start)):
                    self._nodes[start] = _describe(start, function)

    def is_test(self, start: Start) -> bool:
        return start in self._nodes and self._nodes[start].is_test

    def leading_to(self, changed: Collection[Start]) -> set[Start] | None:
        """Returns the changed functions and all their callers, or None if any test may depend on them."""
        due = [self._nodes[start] for start in changed]
        found, functions = set(changed), self._nodes.values()
        for node in due:
            callers = [each for each in functions if node.name in each.mentions and each is not node]
            # A function that nothing names is a hook, or is called in some hidden way.
            if node.escapes or node.name in self._on_import or not (callers or node.is_test):
                return None
            due += [each for each in callers if each.start not in found]
            found.update(each.start for each in callers)
        return found


def _describe(start: Start, function: Def) -> _Callee:
    nodes = list(ast.walk(function))
    is_test = function.name.startswith("test") and is_test_code(start[0])
    is_registered = not all(_PLAIN_DECORATOR.match(ast.unparse(each)) for each in function.decorator_list)
    is_special = function.name.startswith(("__", "pytest_")) or bool(nodes_of(ast.Global, function))
    # A test names its fixtures as parameters.
    mentions = frozenset([*_mentions(nodes), *(node.arg for node in nodes if isinstance(node, ast.arg))])
    return _Callee(start, function.name, mentions, is_test, is_special or (is_registered and not is_test))


def _mentions(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name) | ast.alias(name, asname=str()):
                yield name
            case ast.Constant(value=str(text)) if " " not in text:
                yield from re.findall(r"\w+", text)
