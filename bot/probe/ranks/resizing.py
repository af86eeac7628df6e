"""Replaces a literal number of ranks in test code with the count."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import Any

from ..names import counts_devices, names_a_scheme, words

_IN_COMMAND = r"((?:nproc.per.node|num.processes|num.gpus)[= ]+){}\b"
_RANKS = {"world", "ranks", "procs", "processes", "stages", "partitions"}


def is_size(name: str) -> bool:
    return (
        counts_devices(name.replace("per_node", "per_host"))
        or words(name)[:1] in (("nproc",), ("nprocs",))
        or name in ("devices", "num_procs")
    )


def is_size_of_group(name: str) -> bool:
    """Whether it names the size of one kind of parallelism, which may be less than the world's."""
    return is_size(name) and names_a_scheme(name)


def literal_sizes(tree: ast.Module, size: int) -> list[tuple[str, ast.Constant]]:
    """Gives the places that write out this number of ranks, with their names."""
    return _literals(_named_sizes(tree), size)


def _literals(named: Iterable[tuple[str, ast.AST | None]], size: int) -> list[tuple[str, ast.Constant]]:
    return [
        (name, at) for name, at in named if isinstance(at, ast.Constant) and at.value in (size, str(size))
    ]


def _named_sizes(tree: ast.Module) -> list[tuple[str, ast.AST | None]]:
    named = [each for node in ast.walk(tree) for each in _sizes_in(node)] + _positional(tree)
    # With `nprocs=STAGES`, that is such a size too. pytest moves the literals of an `assert` to variables.
    sizes = sorted(
        (each for each in named if is_size(each[0])), key=lambda each: not is_size_of_group(each[0])
    )
    given = {at.id: name for name, at in sizes if isinstance(at, ast.Name)}
    renamed = ((name if is_size(name) else given.get(name, name), at) for name, at in named)
    return [(name, at) for name, at in renamed if is_size(name)]


def resized(tree: ast.Module, old: int, new: int, keeps_groups: bool) -> ast.Module:
    named = [*_named_sizes(tree), *_likely_sizes(tree)]
    named = [(name, at) for name, at in named if not (keeps_groups and names_a_scheme(name))]
    for _, value in _literals(named, old):
        _set(value, new)
    # A fixture may name its parameter only as it reads it. Its list stays, as the tests' ids come from that.
    sizes = {at for _, at in named}
    for line in (each for each in ast.walk(tree) if isinstance(each, ast.Assign) and each.value in sizes):
        if ast.unparse(line.value) == "request.param":
            line.value = _parsed_at(line.value, f"{new} if request.param == {old} else request.param")
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = re.sub(_IN_COMMAND.format(old), rf"\g<1>{new}", node.value)
    _Settings(old, new, keeps_groups).visit(tree)
    return tree


def _parsed_at(place: ast.AST, text: str) -> ast.expr:
    parsed = ast.parse(text, mode="eval").body
    for part in ast.walk(parsed):
        ast.copy_location(part, place)
    return parsed


def _may_be_size(name: str) -> bool:
    said = words(name)
    return is_size(name) or bool(_RANKS & {*said}) or said[-1:] in (("parallel",), ("distributed",))


def _likely_sizes(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    """Yields the argument of a decorator such as `mark.ranks(2)`, and constants such as `EXPERT_PARALLEL`."""
    decorators = (each for node in ast.walk(tree) for each in getattr(node, "decorator_list", ()))
    for node in (*tree.body, *decorators):
        match node:
            case ast.Call(target, [value]) | ast.Assign([target], value) if _may_be_size(_name(target)):
                yield _name(target), value


class _Settings(ast.NodeTransformer):
    """Replaces the size as a test reads it from pytest's options or from a config."""

    def __init__(self, old: int, new: int, keeps_groups: bool) -> None:
        self._keeps_groups = keeps_groups
        self._replacing = f"lambda n: type(n)({new}) if type(n) in (int, str) and str(n) == '{old}' else n"

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        name = _size_read(node)
        if not name or (self._keeps_groups and names_a_scheme(name)) or not isinstance(node, ast.expr):
            return node
        return ast.copy_location(ast.Call(_parsed_at(node, self._replacing), [node], []), node)


def _size_read(node: ast.AST) -> str:
    match node:
        case ast.Call(ast.Attribute(attr="getoption" | "getini"), [ast.Constant(str(name)), *_]):
            return name if _may_be_size(name) or words(name) == ("workers",) else ""
        # A launcher's variables follow the ranks that it has started.
        case ast.Subscript(held, ast.Constant(str(name)), ast.Load()) if not _name(held).startswith("env"):
            # The project may read a group's size from the same config, and would get the old one.
            return name if is_size(name) and not names_a_scheme(name) else ""
    return ""


def widened(tree: ast.Module, group: str, count: int) -> ast.Module:
    """Gives all ranks to the group whose size of 1 has this name."""
    for value in (value for name, value in literal_sizes(tree, 1) if name == group):
        _set(value, count)
    return tree


def size_parameters(item: Any) -> dict[str, int]:
    given = {name: value for name, value in _parameters(item).items() if type(value) is int}
    # A fixture's parameter has the fixture's name, such as `on_ranks`. Beside a count, `size` is the data's.
    named = [name for name in given if is_size(name) or _RANKS & {*words(name)}] or given.keys() & {"size"}
    return {name: given[name] for name in named}


def resize_parameters(item: Any, old: int, new: int, keeps_groups: bool = False) -> None:
    """A parameter is changed after collection, so that the test keeps its id."""
    found = [name for name, value in size_parameters(item).items() if value == old]
    found = [name for name in found if not (keeps_groups and is_size_of_group(name))]
    _parameters(item).update(dict.fromkeys([*filter(is_size, found)] or found, new))


def old_ids(ids: Collection[str], wanted: Collection[str], old: int, new: int) -> dict[str, str]:
    """Gives the wanted id of each test that a replaced constant has renamed, as `[ep2]` to `[ep4]`."""
    found, number = {}, re.compile(rf"(?<!\d){new}(?!\d)")
    for test in ids:
        name, _, case = test.partition("[")
        each = (f"{case[: at.start()]}{old}{case[at.end() :]}" for at in number.finditer(case))
        for before in (f"{name}[{text}" for text in (*each, number.sub(str(old), case))):
            if before in wanted and before not in ids and test not in wanted:
                found[test] = before
    return found


def _set(literal: ast.Constant, size: int) -> None:
    literal.value = str(size) if isinstance(literal.value, str) else size


def _parameters(item: Any) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "params", {})


def _positional(tree: ast.Module) -> list[tuple[str, ast.AST | None]]:
    """Names the arguments of calls to the file's own functions, as in `launch(2)`."""
    own = {each.name: each.args.args for each in tree.body if isinstance(each, ast.FunctionDef)}
    calls = (
        each for each in ast.walk(tree) if isinstance(each, ast.Call) and isinstance(each.func, ast.Name)
    )
    pairs = (pair for call in calls for pair in zip(own.get(_name(call.func), ()), call.args, strict=False))
    return [(parameter.arg, value) for parameter, value in pairs]


def _sizes_in(node: ast.AST) -> list[tuple[str, ast.AST | None]]:
    """Gives the values that it names."""
    match node:
        case ast.Assign([ast.Attribute(target, "return_value")], value):
            return [(_name(target), value)]
        case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
            return [(_name(target), value)]
        case ast.keyword(str(name), value) | ast.FunctionDef(name, body=[*_, ast.Return(value)]):
            return [(name, value)]
        case ast.For(target, ast.Call(func, [stop])) | ast.comprehension(target, ast.Call(func, [stop])):
            return [("world_size", stop)] * (_name(func) == "range" and _name(target) == "rank")
        case ast.arguments():
            positional = zip([*node.posonlyargs, *node.args][::-1], node.defaults[::-1], strict=False)
            pairs = (*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True))
            return [(each.arg, default) for each, default in pairs]
        case ast.Call(func, [ast.Constant(str(name)), default]) if _name(func) in ("get", "getenv"):
            return [(name, default)]
        case ast.Call(args=args, keywords=keywords):
            given = {each.arg: each.value for each in keywords}
            if isinstance(given.get("nprocs"), ast.Constant):
                # `spawn(work, args=(2,), nprocs=2)` tells its ranks their number.
                return [("nprocs", first) for first in getattr(given.get("args"), "elts", [])[:1]]
            return [(_name(patched).rpartition(".")[2], given.get("return_value")) for patched in args[-1:]]
        case ast.List(items) | ast.Tuple(items):
            return [(_name(flag), value) for flag, value in pairwise(items) if _name(flag).startswith("--")]
    return []


def _name(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Constant(str(name)):
            return name
        case ast.Subscript(slice=key):
            return _name(key) if isinstance(key, ast.Constant) else ""
    return ""
