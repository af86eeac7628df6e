"""Reads unified diffs: a fix's, which untrusted code wrote, and GitHub's patch of a file."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
# Of one file that keeps its name and its mode.
_HEADER = re.compile(r"(?:diff --git .*\n)?(?:index .*\n)?--- (.*)\n\+\+\+ (.*)\n")


@dataclass(frozen=True)
class Hunk:
    # Of the first line on each side or, if that side has none, of the line that comes next.
    old_start: int
    new_start: int
    # Each line's sign, and its text without the line ending.
    lines: tuple[tuple[str, str], ...]

    @property
    def old(self) -> dict[int, str]:
        return dict(enumerate((text for sign, text in self.lines if sign != "+"), self.old_start))

    @property
    def new(self) -> dict[int, str]:
        return dict(enumerate((text for sign, text in self.lines if sign != "-"), self.new_start))


def read_diff(diff: str) -> tuple[str, list[Hunk]]:
    """The path and the hunks. Raises ValueError unless it edits the text of exactly one file."""
    header = _HEADER.match(diff)
    if header is None or (path := _path(header[1], "a/")) != _path(header[2], "b/"):
        raise ValueError("not an edit of one file")
    return path, list(read_hunks(diff[header.end() :]))


def read_hunks(patch: str) -> Iterator[Hunk]:
    """Raises ValueError on anything but whole hunks."""
    # Not `splitlines`: git ends a line at a line feed alone. A backslash remarks on a missing last one.
    rows = deque(row.removesuffix("\r") for row in patch.removesuffix("\n").split("\n") if row[:1] != "\\")
    while rows:
        if not (header := _HUNK.match(rows.popleft())):
            raise ValueError("not a hunk")
        old_start, old, new_start, new = (int(number or 1) for number in header.groups())
        starts, lines = (old_start + (not old), new_start + (not new)), []
        while old or new:
            if not rows or min(old, new) < 0 or (sign := rows[0][:1] or " ") not in " +-":
                raise ValueError("a hunk is not as long as it says")
            lines.append((sign, rows.popleft()[1:].removeprefix("\ufeff")))
            old, new = old - (sign != "+"), new - (sign != "-")
        yield Hunk(*starts, tuple(lines))


def _path(name: str, prefix: str) -> str:
    name = name.removesuffix("\r").partition("\t")[0]
    if name.startswith('"'):
        # git quotes as C does, byte by byte.
        name = name[1:-1].encode().decode("unicode_escape").encode("latin-1").decode()
    if not name.startswith(prefix):
        raise ValueError("not a path in the tree")
    return name.removeprefix(prefix)
