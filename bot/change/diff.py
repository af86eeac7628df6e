"""What differs between the base commit and the working tree, uncommitted work included."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bot.change.git import git, git_names, spare_index, untracked_names

_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_DIFF = ("--literal-pathspecs", "diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames")
_CHANGED_LINES_ONLY = ("--text", "-U0", "--inter-hunk-context=0")


@dataclass(frozen=True)
class Hunk:
    """Lines `old` of the base became lines `new`. An empty range starts at the line after the gap."""

    old: range
    new: range


@dataclass(frozen=True)
class ChangedFile:
    path: str
    # None for a new file; another path than `path` for a renamed one.
    old_path: str | None
    deleted: bool = False
    # Only for a Python file that is on both sides.
    hunks: tuple[Hunk, ...] = ()


def changed_files(root: Path, base: str) -> tuple[ChangedFile, ...]:
    untracked = untracked_names(root)
    with spare_index(root) as index:
        return (*_tracked(root, base, index), *(ChangedFile(path.rstrip("/"), None) for path in untracked))


def _tracked(root: Path, base: str, index: Path) -> Iterator[ChangedFile]:
    fields = iter(git_names(root, *_DIFF, "-z", "--name-status", base, "--", index=index))
    for status in fields:
        old = next(fields)
        new = next(fields) if status[0] in "RC" else old
        if status[0] in "AC":
            yield ChangedFile(new, None)
        elif status == "D":
            yield ChangedFile(old, old, deleted=True)
        elif new.endswith(".py"):
            patch = git(root, *_DIFF, *_CHANGED_LINES_ONLY, base, "--", old, new, index=index)
            yield ChangedFile(new, old, hunks=parse_hunks(patch))
        else:
            yield ChangedFile(new, old)


def parse_hunks(patch: bytes) -> tuple[Hunk, ...]:
    return tuple(Hunk(_lines(a, b), _lines(c, d)) for a, b, c, d in _HUNK.findall(patch))


def _lines(start: bytes, length: bytes) -> range:
    size = int(length or 1)
    first = int(start) + (size == 0)
    return range(first, first + size)
