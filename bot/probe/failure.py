"""An exception, as the sweep needs it: where in the project, and which sizes did not divide."""

from __future__ import annotations

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from .job import MAX_FRAMES, Project
from .patching import around
from .source import around_line, syntax_of

MAX_MESSAGE = 4000
_KEPT = "_ranksweep_uneven"
# Calls that are safe to repeat while working out the operands of a failed guard.
_PURE_CALLS = {
    "len",
    "size",
    "device_count",
    "local_device_count",
    "devices",
    "local_devices",
    "get_world_size",
    "get_rank",
    "ceil",
}


def describe(error: BaseException, project: Project) -> dict[str, object]:
    error = _unwrapped(error)
    stack = list(traceback.walk_tb(error.__traceback__))
    ours = [(frame, line) for frame, line in stack if project.path(frame.f_code.co_filename)]
    places = [project.place(frame.f_code.co_filename, line) for frame, line in ours]
    if isinstance(error, SyntaxError) and error.filename:
        places.append(project.place(error.filename, error.lineno))
    return {
        "type": type(error).__name__,
        "message": project.without_scratch(_message(error))[:MAX_MESSAGE],
        "frames": [place for place in places if place][-MAX_FRAMES:],
        "uneven": vars(error).get(_KEPT) or _uneven(error, project),
    }


def read_sizes_before_teardown(project: Project, torch: Any) -> None:
    """Tests destroy the group as an exception passes, and then nobody can be asked for its size."""

    @around(getattr(torch, "distributed", None), "destroy_process_group")
    def destroying(destroy: Any, *args: Any, **kwargs: Any) -> Any:
        if (error := sys.exc_info()[1]) and (uneven := _uneven(error, project)):
            vars(error)[_KEPT] = uneven
        return destroy(*args, **kwargs)


def _uneven(error: BaseException, project: Project) -> dict[str, object] | None:
    stack = list(traceback.walk_tb(error.__traceback__))
    # Looking into the project's frames runs its properties, which may raise anything.
    with suppress(Exception):
        if project.path(stack[-1][0].f_code.co_filename):
            guard = _failed_guard(*stack[-1])
            return guard or (_missing_piece(*stack[-1]) if isinstance(error, IndexError) else None)
        if "equal division" in str(error):
            return _failed_split([frame for frame, _ in stack])
    return None


def _unwrapped(error: BaseException) -> BaseException:
    """pytest wraps what an import raised."""
    if type(error).__name__ in ("CollectError", "ConftestImportFailure"):
        return error.__cause__ or error.__context__ or error
    return error


def _message(error: BaseException) -> str:
    try:
        return str(error).strip()
    except Exception:
        return "(the message could not be read)"


def _failed_split(frames: list[FrameType]) -> dict[str, object] | None:
    """NumPy's and JAX's `split` name no size, but their arguments are still on the stack."""
    for names in (frame.f_locals for frame in frames):
        if {"ary", "indices_or_sections", "axis"} <= set(names):
            size = names["ary"].shape[names["axis"]]
            return {
                "size": size,
                "divisor": int(names["indices_or_sections"]),
                "axis": f"axis {names['axis']}",
            }
    return None


def _failed_guard(frame: FrameType, line: int) -> dict[str, object] | None:
    """The operands of `assert a % b == 0`, or of `if a % b:` around a raise."""
    tree = around_line(frame.f_code.co_filename, line)
    for guard in _guards(tree, line):
        for node in ast.walk(guard):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and _is_pure(node):
                size, divisor = _value(node.left, frame), _value(node.right, frame)
                if isinstance(size, int) and isinstance(divisor, int) and size % divisor:
                    return {"size": size, "divisor": divisor, "axis": ast.unparse(node.left)}
    return None


def _missing_piece(frame: FrameType, line: int) -> dict[str, object] | None:
    """`x.chunk(n)[rank]` or `x.split(size)[rank]`, where rounding up left fewer pieces than ranks."""
    torch = sys.modules["torch"]
    nodes = list(ast.walk(syntax_of(frame.f_code.co_filename)))
    assigned = {
        ast.unparse(node.targets[0]): node.value
        for node in nodes
        if isinstance(node, ast.Assign) and frame.f_code.co_firstlineno <= node.lineno < line
    }
    for node in (node for node in nodes if isinstance(node, ast.Subscript) and node.lineno == line):
        call = assigned.get(ast.unparse(node.value), node.value)
        if isinstance(call, ast.Call) and ast.unparse(call.func) in ("list", "tuple"):
            call = call.args[0]
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            continue
        operands = [call.func.value, *call.args, *(each.value for each in call.keywords)]
        if call.func.attr in ("chunk", "split") and all(map(_is_pure, [*operands, node.slice])):
            values = [value for each in operands if (value := _value(each, frame)) is not torch]
            tensor, by, dim = values[0], values[1], values[2] if values[2:] else 0
            size, index = tensor.shape[dim], _value(node.slice, frame)
            ways = by if call.func.attr == "chunk" else torch.distributed.get_world_size()
            piece = -(-size // ways)
            if size % ways and (call.func.attr == "chunk" or by == piece) and size / piece <= index < ways:
                return {"size": size, "divisor": int(ways), "axis": f"axis {dim % tensor.ndim}"}
    return None


def _guards(tree: ast.AST, line: int) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if not isinstance(node, (ast.Assert, ast.If)):
            continue
        stop = node if isinstance(node, ast.Assert) else node.body[-1]
        if isinstance(stop, (ast.Assert, ast.Raise)) and stop.lineno <= line <= (stop.end_lineno or 0):
            yield from _remainders(node.test, wanted_zero=stop is node)


def _remainders(test: ast.expr, wanted_zero: bool) -> Iterator[ast.expr]:
    """The parts of a condition that demand a remainder of zero, which `x == (rank + 1) % n` does not."""
    if isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _remainders(value, wanted_zero)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _remainders(test.operand, not wanted_zero)
    elif isinstance(test, ast.Compare) and ast.unparse(test.comparators[0]) == "0":
        if isinstance(test.ops[0], ast.Eq) == wanted_zero:
            yield test.left
    elif isinstance(test, ast.BinOp) and not wanted_zero:
        yield test


def _is_pure(node: ast.AST) -> bool:
    calls = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    return all(ast.unparse(function).rpartition(".")[2] in _PURE_CALLS for function in calls)


def _value(node: ast.expr, frame: FrameType) -> Any:
    return eval(compile(ast.Expression(node), "<guard>", "eval"), frame.f_globals, dict(frame.f_locals))
