"""What differs between the base commit and the working tree, uncommitted work included."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.analysis.git import git, git_names, spare_index, untracked_names
from bot.analysis.patch import HunkRange, hunk_ranges

_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames")
_CHANGED_LINES_ONLY = ("--text", "-U0", "--inter-hunk-context=0")


@dataclass(frozen=True)
class ChangedFile:
    path: str
    # None for a new file; another path than `path` for a renamed one.
    old_path: str | None
    deleted: bool = False
    # Only for a Python file that is on both sides.
    hunks: tuple[HunkRange, ...] = ()


def changed_files(root: Path, base: str, untracked: Sequence[str] | None = None) -> tuple[ChangedFile, ...]:
    untracked = untracked_names(root) if untracked is None else untracked
    with spare_index(root) as index:
        return (*_tracked(root, base, index), *(ChangedFile(path.rstrip("/"), None) for path in untracked))


def _tracked(root: Path, base: str, index: Path) -> Iterator[ChangedFile]:
    names = git_names(root, "--literal-pathspecs", *_DIFF, "-z", "--name-status", base, "--", index=index)
    patches = _patches(root, base, index) if any(name.endswith(".py") for name in names) else {}
    fields = iter(names)
    for status in fields:
        old = next(fields)
        new = next(fields) if status[0] in "RC" else old
        if status[0] in "AC":
            yield ChangedFile(new, None)
        elif status == "D":
            yield ChangedFile(old, old, deleted=True)
        elif new.endswith(".py"):
            alone = ("--literal-pathspecs", *_DIFF, *_CHANGED_LINES_ONLY, base, "--", old, new)
            patch = patches.get(f"a/{old} b/{new}") or git(root, *alone, index=index)
            yield ChangedFile(new, old, hunks=hunk_ranges(patch))
        else:
            yield ChangedFile(new, old)


def _patches(root: Path, base: str, index: Path) -> dict[str, bytes]:
    """Diffs all Python files that were edited in place with one call. The keys are git's headings."""
    edited = ("--no-renames", "--diff-filter=M", "--src-prefix=a/", "--dst-prefix=b/")
    whole = git(root, *_DIFF, *_CHANGED_LINES_ONLY, *edited, base, "--", "*.py", index=index)
    parts = (part.partition(b"\n") for part in (b"\n" + whole).split(b"\ndiff --git ")[1:])
    return {os.fsdecode(heading): patch for heading, _, patch in parts}
