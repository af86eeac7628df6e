"""Reports which of the changed statements run, as one of how many ranks, and on which mesh axes.

A call is compiled in before each watched statement and branch. Tracing would slow all other code, and could
not tell the arms of `a if alone else psum(a)` apart.
"""

import ast
import builtins
import os
import sys
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from .channel import Channel
from .names import counts_devices
from .protocol import Location, Point, Reached
from .record.contents import attributes
from .rewriting import Rewriter

if TYPE_CHECKING:
    from .frameworks.interface import Adapter

_NAME = "_ranksweep_reached"
# A process without the probe may load the bytecode that this one has cached.
_FALLBACK = f"__import__('builtins').__dict__.setdefault('{_NAME}', lambda *point: None)"
# How often in one test a point's variables are searched for a count and for meshes.
MAX_LOOKS = 32

# A line, a column, and whether it is a branch of an expression.
Position = tuple[int, int, bool]


class Marks:
    def __init__(
        self,
        watched: Mapping[str, Collection[Position]],
        channel: Channel,
        rewriter: Rewriter,
        ranks: Callable[[], int],
        adapters: Callable[[], Iterable["Adapter"]],
    ) -> None:
        self._channel, self._ranks, self._adapters = channel, ranks, adapters
        self.start()

        def reached(path: str, line: int, column: int, is_branch: bool, *words: str) -> None:
            self._note((path, line, column, is_branch), words, sys._getframe(1))

        # `torch.compile` then calls it while it traces, and leaves it out of the graph.
        vars(reached)["_dynamo_marked_constant"] = True
        vars(builtins)[_NAME] = reached
        rewriter.add(
            watched.__contains__, lambda tree, path: _marked(tree, path, set(map(tuple, watched[path])))
        )

    def start(self) -> None:
        self._looks: Counter[object] = Counter()
        self._sent: set[object] = set()

    def _note(self, point: tuple[str, int, int, bool], words: Collection[str], frame: FrameType) -> None:
        key = point, self._ranks(), os.getpid()
        if self._looks[key] >= MAX_LOOKS:
            return
        self._looks[key] += 1
        # A method may use only the sizes that its object took from its mesh.
        used = {*frame.f_code.co_names, *frame.f_locals, "mesh"}
        values = list(_values(ChainMap(frame.f_locals, frame.f_globals), used, 3))
        counts = (value for name, value in values if type(value) is int and counts_devices(name))
        given, held = min(max([0, *counts]), 2**20), [value for _, value in values]
        axes = {name: size for each in self._adapters() for name, size in each.mesh_axes(held).items()}
        lone = self._lone_group(each for each in values if each[0] in words) if key[1] > 1 else ""
        said = {*words, *(each for name, value in values if name in words for each in _strings(value))}
        named = tuple((name, size) for name, size in axes.items() if name in said) or tuple(axes.items())
        reached = Reached(Point(Location(*point[:2]), *point[2:]), key[1], given, key[2], named, lone)
        if reached not in self._sent:
            self._sent.add(reached)
            self._channel.send(reached)

    def _lone_group(self, values: Iterable[tuple[str, object]]) -> str:
        sizes = ((each.group_size(value), name) for name, value in values for each in self._adapters())
        groups = sorted(each for each in sizes if each[0])
        return groups[0][1] if groups and groups[-1][0] == 1 else ""


def _marked(tree: ast.Module, path: str, watched: Collection[object]) -> ast.Module:
    def mark(node: ast.stmt | ast.expr, is_branch: bool) -> ast.expr | None:
        if (position := (node.lineno, node.col_offset, is_branch)) not in watched:
            return None
        given: tuple[str | int, ...] = (path, *position, *dict.fromkeys(_words(node)))
        call = ast.Call(ast.Name(_NAME, ast.Load()), [ast.Constant(each) for each in given], [])
        return ast.copy_location(call, node)

    def branch(node: ast.expr) -> ast.expr:
        call = mark(node, True)
        return ast.copy_location(ast.BoolOp(ast.Or(), [call, node]), node) if call else node

    def with_mark(node: ast.stmt) -> list[ast.stmt]:
        call = mark(node, False)
        return [ast.copy_location(ast.Expr(call), node), node] if call else [node]

    for node in list(ast.walk(tree)):
        if isinstance(node, ast.IfExp):
            node.body, node.orelse = branch(node.body), branch(node.orelse)
        elif isinstance(node, ast.BoolOp):
            node.values[1:] = map(branch, node.values[1:])
        elif isinstance(node, ast.Lambda):
            node.body = branch(node.body)
        else:
            for block in (getattr(node, name, []) for name in ("body", "orelse", "finalbody")):
                block[:] = [each for statement in block for each in with_mark(statement)]
    futures = sum(getattr(each, "module", "") == "__future__" for each in tree.body)
    tree.body.insert(futures + (ast.get_docstring(tree, False) is not None), ast.parse(_FALLBACK).body[0])
    return ast.fix_missing_locations(tree)


def _words(node: ast.AST) -> Iterator[str]:
    """Yields the names and strings of a statement, without those of the statements inside it."""
    match node:
        case ast.Name(word) | ast.Attribute(attr=word) | ast.Constant(str(word)) if word.isidentifier():
            yield word
    for child in ast.iter_child_nodes(node):
        yield from () if isinstance(child, ast.stmt) else _words(child)


def _values(variables: Mapping[str, Any], used: Collection[str], depth: int) -> Iterator[tuple[str, object]]:
    """Yields the variables and attributes that the code names."""
    for name in used:
        if (value := variables.get(name)) is not None:
            yield name, value
            if depth and not isinstance(value, (int, ModuleType, type)):
                with suppress(Exception):
                    yield from _values(attributes(value), used, depth - 1)


def _strings(value: Any) -> list[str]:
    return [each for each in (value if type(value) is tuple else [value]) if type(each) is str]
