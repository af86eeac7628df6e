"""Writes and reads unified diffs, byte for byte. As in git, only a line feed ends a line.

The reader is strict, because a report's diff comes from a process that ran a pull request's code.
"""

import codecs
import difflib
import operator
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import NamedTuple

_CONTEXT = 3
_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_NEEDS_QUOTES = re.compile(rb'["\\\x00-\x1f\x7f-\xff]')
# Matches only a file that keeps its mode.
_FILE_HEADER = re.compile(rb"(?:diff --git .*\n)?(?:index .*\n)?--- (.*)\n\+\+\+ (.*)\n")
_HUNK_HEADER = re.compile(rb"(?m)^@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@.*\n?")
# A sign, which an empty line may lack; the text; and the remark that the text has no final line feed.
_ROW = re.compile(rb"([ +-]|(?=\r?\n))(.*\n?)(\\.*\n?)?")


@dataclass(frozen=True, order=True)
class LineChange:
    """From line `start`, counted from 1, the lines `old` become `new`."""

    path: str
    start: int
    old: tuple[bytes, ...]
    new: tuple[bytes, ...]


class HunkRange(NamedTuple):
    """The lines `old` became the lines `new`. An empty range starts at the line after the gap."""

    old: range
    new: range


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    # Each line's sign and exact bytes.
    rows: tuple[tuple[str, bytes], ...]

    @property
    def lines(self) -> list[tuple[str, str]]:
        """Each line's sign and its text as GitHub shows it, with no line ending or byte order mark."""
        bare = ((sign, row.removesuffix(b"\n").removesuffix(b"\r")) for sign, row in self.rows)
        return [(sign, row.decode("utf-8-sig", "surrogateescape")) for sign, row in bare]

    @property
    def old(self) -> dict[int, str]:
        return dict(enumerate((text for sign, text in self.lines if sign != "+"), self.old_start))

    @property
    def new(self) -> dict[int, str]:
        return dict(enumerate((text for sign, text in self.lines if sign != "-"), self.new_start))


def lines_of(content: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def unified(path: str, old: bytes, new: bytes) -> str:
    before, after = lines_of(old), lines_of(new)
    # difflib is slow on a long file, so it gets only what lies between the first change and the last.
    start = max(0, _common_lines(before, after) - _CONTEXT)
    rest = max(0, _common_lines(before[start + _CONTEXT :][::-1], after[start + _CONTEXT :][::-1]) - _CONTEXT)
    before, after = before[start : len(before) - rest], after[start : len(after) - rest]
    names = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    # A report is UTF-8. In a file that is not, a diff with less context may still be.
    for context in range(_CONTEXT, 0, -1):
        found = difflib.diff_bytes(difflib.unified_diff, before, after, *names, n=context)
        lines = (_shifted(line, start) if line.startswith(b"@@") else line for line in found)
        diff = b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE for line in lines)
        with suppress(UnicodeDecodeError):
            return diff.decode()
    return diff.decode(errors="surrogateescape")


def read_files(diff: str) -> Iterator[tuple[str, list[Hunk]]]:
    """Yields each file's path and hunks. Raises ValueError unless the diff only edits files in place."""
    patch, at = diff.encode(errors="surrogateescape"), 0
    while at < len(patch):
        header = _FILE_HEADER.match(patch, at)
        if header is None or (path := _unquoted(header[1], "a/")) != _unquoted(header[2], "b/"):
            raise ValueError("not an edit of a file")
        hunks, at = _hunks_at(patch, header.end())
        yield path, hunks


def read_diff(diff: str) -> tuple[str, list[Hunk]]:
    """Reads the diff of exactly one file, or raises ValueError."""
    [file] = read_files(diff)
    return file


def read_hunks(text: str) -> list[Hunk]:
    """Reads hunks that have no file header, as GitHub's API gives them, or raises ValueError."""
    hunks, end = _hunks_at(patch := text.encode(errors="surrogateescape"), 0)
    if end < len(patch):
        raise ValueError("not a hunk")
    return hunks


def line_changes(diff: str, with_context: bool = False) -> Iterator[LineChange]:
    """Yields each run of changed lines and, if asked, each run of unchanged lines around them."""
    for path, hunks in read_files(diff):
        for hunk in hunks:
            start = hunk.old_start
            for is_context, group in groupby(hunk.rows, lambda row: row[0] == " "):
                rows = list(group)
                old, new = (tuple(row for sign, row in rows if sign != other) for other in "+-")
                if with_context or not is_context:
                    yield LineChange(path, start, old, new)
                start += len(old)


def hunk_ranges(patch: bytes) -> tuple[HunkRange, ...]:
    """Reads only the hunk headers of git's own output."""
    return tuple(map(_hunk_range, _HUNK_HEADER.finditer(patch)))


def _hunks_at(patch: bytes, at: int) -> tuple[list[Hunk], int]:
    hunks = []
    while header := _HUNK_HEADER.match(patch, at):
        old, new = _hunk_range(header)
        rows, old_left, new_left, at = [], len(old), len(new), header.end()
        while old_left or new_left:
            if min(old_left, new_left) < 0 or not (row := _ROW.match(patch, at)):
                raise ValueError("a hunk is not as long as it says")
            sign, at = row[1].decode() or " ", row.end()
            rows.append((sign, row[2].removesuffix(b"\n") if row[3] else row[2]))
            old_left, new_left = old_left - (sign != "+"), new_left - (sign != "-")
        hunks.append(Hunk(old.start, new.start, tuple(rows)))
    return hunks, at


def _hunk_range(header: re.Match[bytes]) -> HunkRange:
    old_start, old, new_start, new = (int(number or 1) for number in header.groups())
    old_start, new_start = old_start + (not old), new_start + (not new)
    return HunkRange(range(old_start, old_start + old), range(new_start, new_start + new))


def _common_lines(these: list[bytes], those: list[bytes]) -> int:
    return sum(takewhile(bool, map(operator.eq, these, those)))


def _shifted(header: bytes, lines: int) -> bytes:
    return re.sub(rb"(?<=[-+])\d+", lambda number: b"%d" % (int(number[0]) + lines), header)


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    if _NEEDS_QUOTES.search(name):
        return b'"%s"' % _NEEDS_QUOTES.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name + b"\t" if b" " in name else name


def _unquoted(name: bytes, prefix: str) -> str:
    name = name.removesuffix(b"\r").partition(b"\t")[0]
    path = os.fsdecode(codecs.escape_decode(name[1:-1])[0] if name.startswith(b'"') else name)
    if not path.startswith(prefix):
        raise ValueError("not a path in the tree")
    return path.removeprefix(prefix)
