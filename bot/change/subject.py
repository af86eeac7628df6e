"""What a review is about: the named paths, or else the change."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.change.codebase import BaseCodebase, Codebase
from bot.change.diff import changed_files
from bot.change.git import commit, find_base
from bot.change.memo import Memo
from bot.change.selection import named_files, select_changed, select_named
from bot.change.target import Selection
from bot.model import UsageError
from bot.policy import Policy


@dataclass(frozen=True)
class Subject:
    head: Codebase
    head_commit: str | None
    base: BaseCodebase | None
    selection: Selection
    # The Python files that were named. None when the subject is the change.
    named: tuple[str, ...] | None


def read_subject(
    root: Path, cwd: Path, arguments: Sequence[str], base_ref: str | None, policy: Policy
) -> Subject:
    head = Codebase(root, Memo.of_user(os.environ) if policy.shortcuts else None)
    head_commit, fork = commit(root, "HEAD"), find_base(root, base_ref)
    # Paths named on the default branch are checked as they stand. Against itself, every finding would be old.
    if arguments and base_ref is None and fork == head_commit:
        fork = None
    base = BaseCodebase(head, fork, changed_files(root, fork, head.untracked)) if fork else None
    if arguments:
        named = tuple(named_files(head, arguments, cwd, policy))
        return Subject(head, head_commit, base, select_named(head, arguments, cwd, policy), named)
    if base is None:
        raise UsageError("there is no default branch to compare with; give --base REF, or the paths to check")
    return Subject(head, head_commit, base, select_changed(head, base, policy), None)
