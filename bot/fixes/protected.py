"""What no edit may touch: a test's assertions, its skips, and how many devices it uses."""

import ast
import re
from itertools import pairwise

from bot.analysis.syntax import last_name, nodes_of
from bot.fixes.context import EditContext
from bot.fixes.source import SourceFile
from bot.probe.names import words
from bot.rules.vocabulary import is_count_name

_ASSERTIONS = re.compile(r"_?(assert|expect_)|(allclose|isclose|array_equal|approx|equal)$", re.IGNORECASE)
_CONTROLS_THE_TEST = re.compile(
    r"skip|xfail|importorskip|raises|warns|timeout|requires?_|assertraises", re.IGNORECASE
)
_PARAMETRIZES = re.compile(r"parametrize|parameters|product|fixture|expand|parameterized", re.IGNORECASE)
_TOLERANCES = {
    "tol", "atol", "rtol", "tolerance", "places", "decimal", "delta", "eps", "epsilon", "threshold",
}  # fmt: skip
_EXPECTATIONS = {"expected", "expect", "want", "wanted", "golden", "reference", "ref", "desired"}
_LAYOUTS = {"mesh", "parallel", "parallelism", "nprocs", "nproc"}


def is_protected(source: SourceFile, node: ast.expr, context: EditContext) -> bool:
    """Whether the node must stay as it is. In an assertion, only inputs of the failing call may change."""
    is_input = False
    for child, parent in pairwise([node, *source.ancestors(node)]):
        name = last_name(parent) if isinstance(parent, ast.Call) else ""
        if _CONTROLS_THE_TEST.match(name) or isinstance(parent, ast.Raise | ast.JoinedStr):
            return True
        if child in getattr(parent, "decorator_list", ()):
            return not _PARAMETRIZES.search(last_name(child))
        if child is getattr(parent, "test", None) and not isinstance(parent, ast.Assert):
            return True
        if isinstance(parent, ast.Assert) or (_ASSERTIONS.match(name) and isinstance(parent, ast.Call)):
            if not (is_input and (context.in_traceback(source, parent) or not context.failing)):
                return True
        elif isinstance(parent, ast.Call) and child is not parent.func:
            is_input |= _calls_project_code(source, parent, context)
        if isinstance(parent, ast.stmt):
            break
    return False


def is_demand(node: ast.AST) -> bool:
    """Whether it asserts something, or skips a test."""
    name = last_name(node) if isinstance(node, ast.Call) else ""
    return isinstance(node, ast.Assert) or bool(_ASSERTIONS.match(name) or _CONTROLS_THE_TEST.match(name))


def _calls_project_code(source: SourceFile, call: ast.Call, context: EditContext) -> bool:
    if is_expectation(last_name(call)):
        return False
    if context.code.called(call):
        return True
    # A layer, or a compiled function, that the test has at hand.
    if isinstance(call.func, ast.Attribute):
        return last_name(call.func.value) == "self"
    scope = source.function_of(call) or call
    names = {each.arg for each in nodes_of(ast.arg, scope)}
    names |= {each.id for each in nodes_of(ast.Name, scope) if isinstance(each.ctx, ast.Store)}
    return last_name(call) in names or any(context.code.project.resolve(source, (last_name(call),)))


def is_protected_name(name: str) -> bool:
    """Whether it names a tolerance or a number of devices."""
    return bool(_TOLERANCES & set(words(name))) or is_layout(name)


def is_expectation(name: str) -> bool:
    """Whether it names an expected value, which may change only together with an input."""
    return bool(_EXPECTATIONS & set(words(name)))


def is_layout(name: str) -> bool:
    """Whether it names a number of devices. Raising one mesh axis would leave none to split the data over."""
    return is_count_name(name) or bool(_LAYOUTS & set(words(name)))
