"""Parses Python source, including syntax that is newer than the Python that runs ranksweep.

Newer syntax is rewritten into older syntax of the same width. Every node therefore keeps its line and column,
and an edit can be applied to the original text.
"""

import ast
import gc
import keyword
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import decode_source

_COMMENT_OR_STRING = rb"""\#.* | (?P<format>\b(?i:r?[ft]|[ft]r))? (?P<quote>"{3}|'{3}|"|')"""
_NEWER_SYNTAX = re.compile(
    _COMMENT_OR_STRING
    + rb"""
    | \b (?P<keyword>def|class|type) [\ \t]++ (?P<name>[\w\x80-\xff]++) [\ \t]*+ (?=[\[=])
    | \b (?P<handler>except) \b""",
    re.VERBOSE,
)
_IN_CODE = re.compile(_COMMENT_OR_STRING + rb"| [][(){},:]", re.VERBOSE)
_IN_STRING = re.compile(rb"""\\N\{[\w -]*+\}|\\[^{]|\{\{?|["']""")
_BRACE = re.compile(rb"[{}]")


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Slows the garbage collector, which would spend two fifths of the time walking syntax trees."""
    pace = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*pace)


def parse(source: bytes) -> tuple[ast.Module, bool]:
    """Returns the tree, and whether it is exact. A rewritten tree lacks details such as type parameters."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source), True
        except SyntaxError as error:
            try:
                code = decode_source(source).encode()
            except (SyntaxError, UnicodeError, LookupError):
                raise error from None
        pieces, done = [], 0
        for start, end, text in _rewrites(code):
            pieces += [code[done:start], text]
            done = end
        return ast.parse(b"".join([*pieces, code[done:]]).decode()), False


def parse_runnable(source: bytes) -> ast.Module | None:
    """Returns the exact tree, or None unless this Python could import the source."""
    try:
        tree, is_exact = parse(source)
        with warnings.catch_warnings(action="ignore"):
            # The compiler rejects more than the parser does, such as a `break` outside a loop.
            compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return tree if is_exact else None


def _rewrites(code: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yields, in order, a start offset, an end offset and the text to put between them."""
    at = 0
    while token := _NEWER_SYNTAX.search(code, at):
        start, at = token.span()
        if token["quote"]:
            at, fields = _read_string(code, token)
            # A t-string becomes an f-string.
            yield start, token.end(), token[0].lower().replace(b"t", b"f")
            yield from ((a, b, _older_field(code[a:b], token["quote"])) for a, b in fields)
        elif token["handler"]:
            # `except A, B:` becomes `except A| B:`.
            while code.startswith(b",", at := _end_of_code(code, at, b",:")):
                at += 1
                yield at - 1, at, b" " if code.startswith(b":", at) else b"|"
        elif token["name"] and not keyword.iskeyword(token["name"].decode()):
            # `def f[T](x)` becomes `def f   (x)`, and `type A[T] = B` becomes `A         = B`.
            at = _end_of_code(code, at + 1) + 1 if code.startswith(b"[", at) else at
            kept = token["name"] if token["keyword"] == b"type" else token[0]
            yield start, at, kept + _blanked(code[start + len(kept) : at])


def _end_of_code(code: bytes, at: int, stops: bytes = b"") -> int:
    """Finds the next closing bracket that has no opening one, or the next of `stops` outside brackets."""
    depth = 0
    while token := _IN_CODE.search(code, at):
        at = _read_string(code, token)[0] if token["quote"] else token.end()
        depth += (token[0] in b"([{") - (token[0] in b")]}")
        if depth < 0 or (depth == 0 and token[0] in stops):
            return token.start()
    return len(code)


def _read_string(code: bytes, opening: re.Match[bytes]) -> tuple[int, list[tuple[int, int]]]:
    """Returns where a string ends and, for an f-string, the offsets of the text inside each `{...}`."""
    at, fields = opening.end(), list[tuple[int, int]]()
    while mark := _IN_STRING.search(code, at):
        if code.startswith(opening["quote"], mark.start()):
            return mark.start() + len(opening["quote"]), fields
        at = mark.end()
        if mark[0] == b"{" and opening["format"]:
            at = _end_of_field(code, at)
            fields.append((mark.end(), at))
    return len(code), []


def _end_of_field(code: bytes, at: int) -> int:
    at = _end_of_code(code, at, b":")
    # The format specification is plain text, but may hold fields of its own.
    while (brace := _BRACE.search(code, at)) and brace[0] == b"{":
        at = _end_of_field(code, brace.end()) + 1
    return brace.start() if brace else len(code)


def _older_field(field: bytes, quote: bytes) -> bytes:
    """Turns `f"{row["a"]}"` into `f"{row['a']}"`. A field that cannot be kept becomes the placeholder `_`."""
    own, other = quote[:1], b"'" if b'"' in quote else b'"'
    for text in (field, field if other in field else field.replace(own, other)):
        try:
            ast.parse(b"f%s{%s}%s" % (quote, text, quote))
        except SyntaxError:
            continue
        return text
    return re.sub(rb"^ {0,2}", b"_:", _blanked(field))


def _blanked(text: bytes) -> bytes:
    return b"\\\n".join(b" " * len(line) for line in text.split(b"\n"))
