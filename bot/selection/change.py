"""What a review is about, the named paths or else the change, and the entries that this selects."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.analysis.git import commit, find_base, is_shallow
from bot.analysis.memo import Memo
from bot.model import UsageError
from bot.policy import Policy
from bot.policy.scripts import Script
from bot.selection.entries import CommandEntry, Selection
from bot.selection.scripts import script_entries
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
    return Memo(os.environ if policy.shortcuts else None)


def read_sides(
    root: Path, base_ref: str | None, policy: Policy, unless: str | None = None
) -> tuple[Codebase, BaseCodebase | None]:
    """Gives the working tree and its base. The commit `unless` does not count as a base."""
    head, fork = Codebase(root, memo_for(policy)), find_base(root, base_ref)
    if fork is None or fork == unless:
        return head, None
    return head, BaseCodebase(head, fork, changed_files(root, fork, head.untracked))


def read_change(
    root: Path,
    cwd: Path,
    arguments: Sequence[str],
    base_ref: str | None,
    policy: Policy,
    by_function: bool = True,
) -> Change:
    head_commit = commit(root, "HEAD")
    # Paths named on the default branch are checked as they stand. Against itself, every finding would be old.
    head, base = read_sides(root, base_ref, policy, head_commit if arguments and base_ref is None else None)
    if arguments:
        named = tuple(named_files(head, arguments, cwd, policy))
        return Change(head, head_commit, base, select_named(head, arguments, cwd, policy, by_function), named)
    if base is None:
        if is_shallow(root):
            raise UsageError("this clone is too shallow to find the base; run `git fetch --unshallow`")
        raise UsageError("there is no default branch to compare with; give --base REF, or the paths to check")
    return Change(head, head_commit, base, select_changed(head, base, policy, by_function), None)


def read_launch(root: Path, script: Script, base_ref: str | None, policy: Policy) -> Change:
    """Gives the review of one launch line. It has a base only if one is named."""
    head, base = read_sides(root, base_ref, policy) if base_ref else (Codebase(root, memo_for(policy)), None)
    entries = script_entries(head, (script,), is_typed=True)
    return Change(head, commit(root, "HEAD"), base, Selection(tuple(entries)), ())


def triggered(change: Change, policy: Policy, asked: Collection[str]) -> Iterator[CommandEntry]:
    """Yields the downstream suites in `asked` and, unless paths were named, those that the diff sets off."""
    diff = change.base.diff if change.base else ()
    changed = dict.fromkeys(path for file in diff for path in (file.path, file.old_path) if path)
    for suite in policy.downstream:
        files = tuple(path for path in changed if suite.is_triggered_by([path]))
        is_compiled = bool(policy.setup) and not all(path.endswith(".py") for path in files)
        entry = CommandEntry(suite, files, change.base, head_is_installed=is_compiled)
        if entry.id in asked or (files and change.named is None):
            yield entry
