"""Writes the unified diffs of fixes, and reads them back. Like git, it ends a line at a line feed only."""

import codecs
import difflib
import operator
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

_CONTEXT = 3
_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_HUNK = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_NEEDS_QUOTES = re.compile(rb'["\\\x00-\x1f\x7f-\xff]')


@dataclass(frozen=True, order=True)
class Replacement:
    """From line `start`, counted from 1, the lines `old` become `new`."""

    path: str
    start: int
    old: tuple[bytes, ...]
    new: tuple[bytes, ...]


def lines_of(content: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def unified(path: str, old: bytes, new: bytes) -> str:
    before, after = lines_of(old), lines_of(new)
    # difflib is slow on a long file, so it is shown only what lies between the first change and the last.
    start = max(0, _alike(before, after) - _CONTEXT)
    rest = max(0, _alike(before[start + _CONTEXT :][::-1], after[start + _CONTEXT :][::-1]) - _CONTEXT)
    before, after = before[start : len(before) - rest], after[start : len(after) - rest]
    # A report is UTF-8. In a file that is not, fewer lines of context may still be.
    for context in range(_CONTEXT, 0, -1):
        found = difflib.diff_bytes(
            difflib.unified_diff, before, after, _name("a", path), _name("b", path), n=context
        )
        lines = (_shifted(line, start) if line.startswith(b"@@") else line for line in found)
        diff = b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE for line in lines)
        with suppress(UnicodeDecodeError):
            return diff.decode()
    return diff.decode(errors="surrogateescape")


def _alike(these: list[bytes], those: list[bytes]) -> int:
    """How many lines both begin with."""
    return sum(takewhile(bool, map(operator.eq, these, those)))


def _shifted(header: bytes, lines: int) -> bytes:
    return re.sub(rb"(?<=[-+])\d+", lambda number: b"%d" % (int(number[0]) + lines), header)


def _name(side: str, path: str) -> bytes:
    name = os.fsencode(f"{side}/{path}")
    if _NEEDS_QUOTES.search(name):
        return b'"%s"' % _NEEDS_QUOTES.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name + b"\t" if b" " in name else name


def hunks(diff: str) -> Iterator[Replacement]:
    """With their context, which is in both `old` and `new`."""
    lines = lines_of(diff.encode(errors="surrogateescape"))
    path = ""
    while lines:
        line = lines.pop(0)
        if line.startswith(b"+++ "):
            name = line[4:].rstrip(b"\t\n")
            path = os.fsdecode(codecs.escape_decode(name[1:-1])[0] if name.startswith(b'"') else name)[2:]
        elif match := _HUNK.match(line):
            old: list[bytes] = []
            new: list[bytes] = []
            while lines and (len(old) < int(match[2] or 1) or len(new) < int(match[3] or 1)):
                mark, text = lines[0][:1], lines.pop(0)[1:]
                text = text[:-1] if lines and lines[0].startswith(b"\\") and lines.pop(0) else text
                old += [text] if mark != b"+" else []
                new += [text] if mark != b"-" else []
            yield Replacement(path, int(match[1]) + (not old), tuple(old), tuple(new))


def replacements(diff: str) -> Iterator[Replacement]:
    """The changed lines alone."""
    for hunk in hunks(diff):
        for tag, a, b, c, d in difflib.SequenceMatcher(None, hunk.old, hunk.new, False).get_opcodes():
            if tag != "equal":
                yield Replacement(hunk.path, hunk.start + a, hunk.old[a:b], hunk.new[c:d])
