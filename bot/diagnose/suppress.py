"""Reads the comments that suppress a finding: `# ranksweep: ignore[kind] reason`."""

import io
import re
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Evidence
from bot.model import Kind, Location
from bot.rules.evidence import StaticEvidence

_COMMENT = re.compile(r"#\s*ranksweep\s*:\s*ignore\b\s*(?:\[([^\]]*)\])?", re.IGNORECASE)
_NOT_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENCODING)


class Suppressions:
    def __init__(self, head: Codebase) -> None:
        self._of_file = cache(lambda path: list(suppressed_lines(head.read_or_empty(path))))

    def silence(self, evidence: Evidence | StaticEvidence, causes: Iterable[Location] = ()) -> bool:
        """Whether a comment is on its line or a likely cause; on its function, or its test or traceback."""
        if isinstance(evidence, StaticEvidence):
            return self.cover(
                evidence.kind, [evidence.location, Location(evidence.location.path, evidence.span.start)]
            )
        return self.cover(evidence.kind, [evidence.location, evidence.defined, *evidence.trail, *causes])

    def cover(self, kind: Kind, places: Iterable[Location]) -> bool:
        return any(kind in self.kinds_at(place) for place in places)

    def kinds_at(self, place: Location) -> set[str]:
        """Gives them as they are typed. A comment that names none has an empty one."""
        return {kind for kinds, lines in self._of_file(place.path) if place.line in lines for kind in kinds}


def suppressed_lines(source: bytes) -> Iterator[tuple[set[str], range]]:
    """Yields each comment's kinds, and the lines of the statement at or below it, decorators included."""
    kinds: set[str] = set()
    start, opening = 0, ""
    for token in _tokens(source):
        if named := _kinds_in(token):
            kinds |= named
        elif token.type == tokenize.NEWLINE:
            if opening != "@":
                if kinds:
                    yield kinds, range(start, token.start[0] + 1)
                kinds, start = set(), 0
            opening = ""
        elif token.type not in _NOT_CODE:
            start, opening = start or token.start[0], opening or token.string


def kinds_by_line(source: bytes) -> dict[int, set[str]]:
    """Gives each comment's kinds by its own line."""
    return {token.start[0]: kinds for token in _tokens(source) if (kinds := _kinds_in(token))}


def _tokens(source: bytes) -> Iterator[tokenize.TokenInfo]:
    # Comments ahead of whatever stops the tokenizer still count.
    with suppress(SyntaxError, UnicodeError, tokenize.TokenError):
        if b"ranksweep" in source.lower():
            yield from tokenize.tokenize(io.BytesIO(source).readline)


def _kinds_in(token: tokenize.TokenInfo) -> set[str]:
    comment = token.type == tokenize.COMMENT and _COMMENT.search(token.string)
    kinds = (comment[1] or "").split(",") if comment else ()
    return {kind.strip().lower().replace("_", "-") for kind in kinds}
