"""Tells whether a test would notice a wrong result."""

import ast
import re

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import last_name, mentions
from bot.model import Location

_ASSERTS = re.compile(r"(?i:assert)|^_?(?i:check|expect|verify)(?![a-z])|^(raises|warns|fail)$|gradcheck$")
_PASSES_ON = re.compile(r"all|any|tuple|list|assert_?(\w*Equal|equal|True|False)")
_OF_FORM = {"shape", "ndim", "dim", "dtype"}
_FORM_CHECKS = {"isfinite", "isnan", "isinf", "isinstance", "assert_shape", "assert_rank"}
_FORM_CHECKS |= {"assertIsInstance", "assertIsNotNone"}
_OF_LAYOUT = re.compile(r"mesh|shard|group")


def has_assertion(head: Codebase, place: Location, of_values: bool) -> bool:
    """With `of_values`, one about an array's shape, type or finiteness does not count."""
    function = head.function_at(place)
    # A test that a library defines is taken to assert something.
    return function is None or any(
        _asserts(node) and not (of_values and _is_about_form(node)) for node in ast.walk(function)
    )


def _asserts(node: ast.AST) -> bool:
    match node:
        case ast.Raise(error):
            return error is None or "skip" not in last_name(error).lower()
        case ast.Call():
            return bool(_ASSERTS.search(last_name(node)))
        case ast.keyword("check", given):
            return ast.unparse(given) != "False"
    return isinstance(node, ast.Assert)


def _is_about_form(node: ast.AST) -> bool:
    match node:
        case ast.Assert(inner) | ast.UnaryOp(ast.Not(), inner) | ast.Subscript(inner):
            return _is_about_form(inner)
        case ast.BoolOp(_, parts):
            return all(map(_is_about_form, parts))
        case ast.Compare(_, [ast.IsNot()], [ast.Constant(None)]):
            return not _is_of_layout(node)
        case ast.Compare(left, _, [right]):
            # A size may be the value that is expected, as in `total == x.numel()`.
            return _is_about_form(left) or (not isinstance(right, ast.Call) and _is_about_form(right))
        case ast.Call(ast.Attribute(inner, "all" | "any" | "item"), []):
            return _is_about_form(inner)
        case ast.Call(ast.Attribute(_, "size" | "numel")):
            return not _is_of_layout(node)
        case ast.Call(_, [first, *_]) if _PASSES_ON.fullmatch(last_name(node)):
            return _is_about_form(first)
    return last_name(node) in _OF_FORM | _FORM_CHECKS and not _is_of_layout(node)


def _is_of_layout(node: ast.AST) -> bool:
    """The shape of a mesh, a shard or a group is the very result of code that places data."""
    return any(map(_OF_LAYOUT.search, mentions([node])))
