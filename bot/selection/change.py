"""What a review is about: the named paths, or else the change."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.analysis.git import commit, find_base
from bot.analysis.memo import Memo
from bot.model import UsageError
from bot.policy import Policy
from bot.selection.entries import Selection
from bot.selection.select import named_files, select_changed, select_named


@dataclass(frozen=True)
class Change:
    head: Codebase
    head_commit: str | None
    base: BaseCodebase | None
    selection: Selection
    # The Python files that were named, or None if the review is of the diff.
    named: tuple[str, ...] | None


def memo_for(policy: Policy) -> Memo:
    return Memo.of_user(os.environ) if policy.shortcuts else Memo()


def read_sides(
    root: Path, base_ref: str | None, policy: Policy, unless: str | None = None
) -> tuple[Codebase, BaseCodebase | None]:
    """Gives the working tree and its base. The commit `unless` does not count as a base."""
    head, fork = Codebase(root, memo_for(policy)), find_base(root, base_ref)
    if fork is None or fork == unless:
        return head, None
    return head, BaseCodebase(head, fork, changed_files(root, fork, head.untracked))


def read_change(
    root: Path, cwd: Path, arguments: Sequence[str], base_ref: str | None, policy: Policy
) -> Change:
    head_commit = commit(root, "HEAD")
    # Paths named on the default branch are checked as they stand. Against itself, every finding would be old.
    head, base = read_sides(root, base_ref, policy, head_commit if arguments and base_ref is None else None)
    if arguments:
        named = tuple(named_files(head, arguments, cwd, policy))
        return Change(head, head_commit, base, select_named(head, arguments, cwd, policy), named)
    if base is None:
        raise UsageError("there is no default branch to compare with; give --base REF, or the paths to check")
    return Change(head, head_commit, base, select_changed(head, base, policy), None)
