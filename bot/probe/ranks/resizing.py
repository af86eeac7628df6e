"""Replaces a literal number of ranks in test code with the count."""

import ast
import re
from itertools import pairwise
from typing import Any

from ..names import counts_devices, words

_IN_COMMAND = r"((?:nproc.per.node|num.processes|num.gpus)[= ]+){}\b"


def is_size(name: str) -> bool:
    return (
        counts_devices(name)
        or words(name)[:1] in (("nproc",), ("nprocs",))
        or name in ("devices", "num_procs")
    )


def resized(tree: ast.Module, old: int, new: int) -> ast.Module:
    for node in ast.walk(tree):
        for value in _sizes_in(node):
            if isinstance(value, ast.Constant) and value.value in (old, str(old)):
                value.value = str(new) if isinstance(value.value, str) else new
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = re.sub(_IN_COMMAND.format(old), rf"\g<1>{new}", node.value)
    return tree


def resize_parameters(item: Any, old: int, new: int) -> None:
    """A parameter is changed after collection, so that the test keeps its id."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    given.update(
        {name: new for name, value in given.items() if is_size(name) and type(value) is int and value == old}
    )


def _sizes_in(node: ast.AST) -> list[ast.AST | None]:
    match node:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if is_size(_name(target)):
            return [value]
        case ast.keyword(str(name), value) if is_size(name):
            return [value]
        case ast.arguments():
            positional = zip([*node.posonlyargs, *node.args][::-1], node.defaults[::-1], strict=False)
            pairs = (*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True))
            return [default for each, default in pairs if is_size(each.arg)]
        case ast.FunctionDef(name, body=[*_, ast.Return(value)]) if is_size(name):
            return [value]
        case ast.Call(keywords=keywords) if any(each.arg == "nprocs" for each in keywords):
            # `spawn(work, args=(2,), nprocs=2)` tells its ranks their number.
            given = (each.value for each in keywords if each.arg == "args")
            is_literal = any(
                each.arg == "nprocs" and isinstance(each.value, ast.Constant) for each in keywords
            )
            return [first for each in given for first in getattr(each, "elts", [])[:1] if is_literal]
        case ast.List(items) | ast.Tuple(items):
            flags = pairwise(items)
            return [value for flag, value in flags if _name(flag).startswith("--") and is_size(_name(flag))]
    return []


def _name(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Constant(str(name)):
            return name
        case ast.Subscript(slice=key):
            return _name(key) if isinstance(key, ast.Constant) else ""
    return ""
