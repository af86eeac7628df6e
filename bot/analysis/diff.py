"""What differs between the base commit and the working tree, uncommitted work included."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bot.analysis.git import git, git_names, spare_index, untracked_names
from bot.analysis.patch import HunkRange, hunk_ranges

_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames")
LINK, SUBMODULE = "120000", "160000"
_CHANGED_LINES_ONLY = ("--text", "-U0", "--inter-hunk-context=0")


@dataclass(frozen=True)
class ChangedFile:
    path: str
    # None for a new file; another path than `path` for a renamed one.
    old_path: str | None
    deleted: bool = False
    # Only for a Python file that is on both sides.
    hunks: tuple[HunkRange, ...] = ()
    # Git's modes, where it tracks the file. A submodule's id is the commit that the base has it at.
    old_mode: str = field(default="", compare=False)
    mode: str = field(default="", compare=False)
    old_id: str = field(default="", compare=False)


def changed_files(root: Path, base: str, untracked: Sequence[str] | None = None) -> tuple[ChangedFile, ...]:
    untracked = untracked_names(root) if untracked is None else untracked
    with spare_index(root) as index:
        return (*_tracked(root, base, index), *(ChangedFile(path.rstrip("/"), None) for path in untracked))


def _tracked(root: Path, base: str, index: Path) -> Iterator[ChangedFile]:
    listing = ("-z", "--raw", "--no-abbrev", "--ignore-submodules=untracked")
    names = git_names(root, *_DIFF, *listing, base, "--", index=index)
    patches = _patches(root, base, index) if any(name.endswith(".py") for name in names) else {}
    fields = iter(names)
    for old_mode, mode, old_id, _, status in (each.lstrip(":").split() for each in fields):
        old = next(fields)
        new = next(fields) if status[0] in "RC" else old
        if status[0] in "AC":
            yield ChangedFile(new, None, mode=mode)
            continue
        hunks: tuple[HunkRange, ...] = ()
        if status != "D" and new.endswith(".py"):
            hunks = hunk_ranges(patches.get(f"a/{old} b/{new}") or patch_of(root, base, index, old, new))
        yield ChangedFile(new, old, status == "D", hunks, old_mode, mode, old_id)


def patch_of(root: Path, base: str, index: Path, *paths: str) -> bytes:
    return git(root, "--literal-pathspecs", *_DIFF, *_CHANGED_LINES_ONLY, base, "--", *paths, index=index)


def hunks_of(root: Path, base: str, file: ChangedFile) -> tuple[HunkRange, ...]:
    """Gives the hunks of a file of any kind."""
    if file.hunks:
        return file.hunks
    with spare_index(root) as index:
        return hunk_ranges(patch_of(root, base, index, file.old_path or file.path, file.path))


def old_line(file: ChangedFile, line: int) -> int | None:
    """Gives the number that a line had in the base, or None if the change wrote it."""
    if file.old_path is None or any(line in hunk.new for hunk in file.hunks):
        return None
    return line + sum(len(hunk.old) - len(hunk.new) for hunk in file.hunks if hunk.new.stop <= line)


def _patches(root: Path, base: str, index: Path) -> dict[str, bytes]:
    """Diffs all Python files that were edited in place with one call. The keys are git's headings."""
    edited = ("--no-renames", "--diff-filter=M", "--src-prefix=a/", "--dst-prefix=b/")
    whole = git(root, *_DIFF, *_CHANGED_LINES_ONLY, *edited, base, "--", "*.py", index=index)
    parts = (part.partition(b"\n") for part in (b"\n" + whole).split(b"\ndiff --git ")[1:])
    return {os.fsdecode(heading): patch for heading, _, patch in parts}


def changed_scope(change: Sequence[ChangedFile]) -> dict[str, Collection[int] | None]:
    """The changed lines of each Python file; None for all of a new one."""
    scope: dict[str, Collection[int] | None] = {}
    for file in change:
        if file.deleted or not file.path.endswith(".py"):
            continue
        if file.old_path is None:
            scope[file.path] = None
        elif file.hunks:
            # A deletion touches the lines on both sides of the gap.
            sides = (hunk.new or (hunk.new.start - 1, hunk.new.start) for hunk in file.hunks)
            scope[file.path] = frozenset(line for lines in sides for line in lines)
    return scope
