"""Parses the commonest syntax of Python 3.12 on 3.11, by rewriting it. Lines and columns stay as they are."""

import ast
import re

# Each rewrite costs a parse.
_MAX_PARSED_BYTES = 4 * 2**20
_MAX_LINE = 1000
_BRACKETS = rb"\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\])*+\]"
_ALIAS = re.compile(rb"([ \t]*+)type[ \t]++(\w++)[ \t]*+(?:%s)?(?=[ \t]*+=)" % _BRACKETS)
_GENERIC = re.compile(rb"([ \t]*+(?:async )?(?:def|class) )(\w++)%s(?=[(:])" % _BRACKETS)
_FIELD = re.compile(rb"\{\{|\{(?:[^{}\n]|\{[^{}\n]*+\})*+\}")
_F_STRING = re.compile(
    rb"""\b(r?fr?(["']))((?:\\.|%s|(?!\2)[^{\n])*+)(?=\2)""" % _FIELD.pattern, re.IGNORECASE
)


def parse(source: bytes, path: str) -> tuple[ast.Module, bool]:
    """The tree, and whether it is of a rewritten text, which has lost its type parameters."""
    for rewrites in range(min(200, _MAX_PARSED_BYTES // (len(source) + 1)) + 1):
        try:
            return ast.parse(source, path), bool(rewrites)
        except SyntaxError as error:
            if (rewritten := _rewritten(source, error.lineno or 1)) == source:
                raise
            source = rewritten
    return ast.parse(source, path), True


def _rewritten(source: bytes, line: int) -> bytes:
    """Only the line that the parser refuses is touched, so no string or comment is taken for code."""
    start = sum(map(len, source.splitlines(keepends=True)[: line - 1]))
    above, rest = source[:start], source[start:]
    if found := _ALIAS.match(rest) or _GENERIC.match(rest):
        kept = found[1] + found[2]
        blank = re.sub(rb"(\r?\n)", rb"\\\1", re.sub(rb"[^\r\n]", b" ", found[0][len(kept) :]))
        return above + kept + blank + rest[found.end() :]
    text, end, below = rest.partition(b"\n")
    return above + _F_STRING.sub(_requoted, text) + end + below if len(text) < _MAX_LINE else source


def _requoted(string: re.Match[bytes]) -> bytes:
    """`f"{row["a"]}"` becomes `f"{row['a']}"`, and a backslash in a field a space."""
    opening, quote, inside = string.groups()
    other = b"'" if quote == b'"' else b'"'
    inside = _FIELD.sub(lambda f: f[0].replace(b"\\", b" "), inside)
    return opening + _FIELD.sub(lambda f: f[0] if other in f[0] else f[0].replace(quote, other), inside)


def first_line(function: ast.FunctionDef | ast.AsyncFunctionDef) -> int:
    """That of its first decorator, if it has one."""
    return min(node.lineno for node in (function, *function.decorator_list))
