"""Describes an exception: where in the project it was raised, and which size did not divide."""

import ast
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from .frameworks import FRAMEWORKS
from .project import MAX_FRAMES, Project
from .protocol import Indivisible, Raised
from .source import around_line

MAX_MESSAGE = 4000
_KEPT = "_ranksweep_indivisible"
# Calls that are safe to repeat while working out the operands of a failed guard.
_PURE_CALLS = {"len", "size", "ceil", "devices", "local_devices"} | {
    name for each in FRAMEWORKS.values() for names in each.rank_queries.values() for name in names
}


def describe(error: BaseException, project: Project) -> Raised:
    error = _unwrapped(error)
    stack = traceback.walk_tb(error.__traceback__)
    places = [project.place(frame.f_code.co_filename, line) for frame, line in stack]
    if isinstance(error, SyntaxError) and error.filename:
        places.append(project.place(error.filename, error.lineno))
    return Raised(
        type(error).__name__,
        project.without_scratch(_message(error))[:MAX_MESSAGE],
        tuple(filter(None, places))[-MAX_FRAMES:],
        vars(error).get(_KEPT) or sizes_in_frames(error, project),
    )


def keep_sizes(error: BaseException, sizes: Indivisible | None) -> BaseException:
    """Attaches sizes to an exception, for when they can no longer be read from its frames."""
    vars(error)[_KEPT] = vars(error).get(_KEPT) or sizes
    return error


def sizes_in_frames(error: BaseException, project: Project) -> Indivisible | None:
    stack = list(traceback.walk_tb(error.__traceback__))
    # Looking into the project's frames runs its properties, which may raise anything.
    with suppress(Exception):
        is_projects = bool(project.path(stack[-1][0].f_code.co_filename))
        if is_projects and (guard := _failed_guard(*stack[-1])):
            return guard
        if not is_projects and "equal division" in str(error):
            return _failed_split([frame for frame, _ in stack])
        found = (
            each.sizes_in_frames(error, stack, is_projects) for each in FRAMEWORKS.values() if each.module
        )
        return next(filter(None, found), None)
    return None


def _unwrapped(error: BaseException) -> BaseException:
    """Gives what an import raised, which pytest wraps."""
    if type(error).__name__ in ("CollectError", "ConftestImportFailure"):
        return error.__cause__ or error.__context__ or error
    return error


def _message(error: BaseException) -> str:
    try:
        return str(error).strip()
    except Exception:
        return "(the message could not be read)"


def _failed_split(frames: list[FrameType]) -> Indivisible | None:
    """Reads the arguments of NumPy's `split`, or of one like it, whose message names no size."""
    for names in (frame.f_locals for frame in frames):
        if {"ary", "indices_or_sections", "axis"} <= set(names):
            axis = int(names["axis"])
            return Indivisible(int(names["ary"].shape[axis]), int(names["indices_or_sections"]), axis)
    return None


def _failed_guard(frame: FrameType, line: int) -> Indivisible | None:
    """Reads the operands of `assert a % b == 0`, or of `if a % b:` around a raise."""
    tree = around_line(frame.f_code.co_filename, line)
    for guard in _guards(tree, line):
        for node in ast.walk(guard):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and is_pure(node):
                size, divisor = evaluate(node.left, frame), evaluate(node.right, frame)
                if isinstance(size, int) and isinstance(divisor, int) and size % divisor:
                    return Indivisible(size, divisor, expression=ast.unparse(node.left))
    return None


def _guards(tree: ast.AST, line: int) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if not isinstance(node, (ast.Assert, ast.If)):
            continue
        stop = node if isinstance(node, ast.Assert) else node.body[-1]
        if isinstance(stop, (ast.Assert, ast.Raise)) and stop.lineno <= line <= (stop.end_lineno or 0):
            yield from _remainders(node.test, wanted_zero=stop is node)


def _remainders(test: ast.expr, wanted_zero: bool) -> Iterator[ast.expr]:
    """Yields the parts of a condition that demand no remainder, which `x == (rank + 1) % n` does not."""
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


def is_pure(node: ast.AST) -> bool:
    calls = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    return all(ast.unparse(function).rpartition(".")[2] in _PURE_CALLS for function in calls)


def evaluate(node: ast.expr, frame: FrameType) -> Any:
    return eval(compile(ast.Expression(node), "<guard>", "eval"), frame.f_globals, dict(frame.f_locals))
