"""Selects the downstream suites that a change sets off."""

from collections.abc import Collection, Iterator

from bot.policy import Policy
from bot.selection.change import Change
from bot.selection.entries import CommandEntry


def triggered(change: Change, policy: Policy, asked: Collection[str]) -> Iterator[CommandEntry]:
    """A review of named paths runs only the suites in `asked`."""
    diff = change.base.diff if change.base else ()
    changed = dict.fromkeys(path for file in diff for path in (file.path, file.old_path) if path)
    for suite in policy.downstream:
        files = tuple(path for path in changed if suite.is_triggered_by([path]))
        is_compiled = bool(policy.setup) and not all(path.endswith(".py") for path in files)
        entry = CommandEntry(suite, files, change.base, head_is_installed=is_compiled)
        if entry.id in asked or (files and change.named is None):
            yield entry
