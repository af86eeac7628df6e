"""Tells whether a test would notice a wrong result."""

import ast
import re

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import def_around, last_name, mentions
from bot.model import Location

_ASSERTS = re.compile(r"assert|^_?(check|expect|verify)|^(raises|warns|fail)$", re.IGNORECASE)
_PASSES_ON = re.compile(r"all|any|tuple|list|assert_?(\w*Equal|equal|True|False)")
_OF_FORM = {"shape", "ndim", "dim", "dtype"}
_FORM_CHECKS = {"isfinite", "isnan", "isinstance", "assert_shape", "assert_rank", "assertIsInstance"}


def has_assertion(head: Codebase, place: Location, of_values: bool) -> bool:
    """With `of_values`, one about an array's shape, type or finiteness does not count."""
    function = def_around(head.tree_or_empty(place.path), place.line)
    # A test that a library defines is taken to assert something.
    return function is None or any(
        _asserts(node) and not (of_values and _is_about_form(node)) for node in ast.walk(function)
    )


def _asserts(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Assert | ast.Raise)
        or (isinstance(node, ast.Call) and bool(_ASSERTS.search(last_name(node))))
        or (isinstance(node, ast.keyword) and node.arg == "check")
    )


def _is_about_form(node: ast.AST) -> bool:
    match node:
        case ast.Assert(inner) | ast.UnaryOp(ast.Not(), inner) | ast.Subscript(inner):
            return _is_about_form(inner)
        case ast.BoolOp(_, parts):
            return all(map(_is_about_form, parts))
        case ast.Compare(left, _, [right]):
            return _is_about_form(left) or _is_about_form(right)
        case ast.Call(ast.Attribute(inner, "all" | "any"), []):
            return _is_about_form(inner)
        case ast.Call(_, [first, *_]) if _PASSES_ON.fullmatch(last_name(node)):
            return _is_about_form(first)
    # The shape of a mesh or a shard is the very result of code that places data.
    is_of_layout = any("mesh" in name or "shard" in name for name in mentions([node]))
    return last_name(node) in _OF_FORM | _FORM_CHECKS and not is_of_layout
