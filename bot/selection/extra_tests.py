"""`--also`: tests to run beside those that the change selects. They may be from another commit."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bot.model import Unchecked, UsageError
from bot.policy import Policy
from bot.selection.arguments import Argument, parse_argument
from bot.selection.change import Change
from bot.selection.entries import DOWNSTREAM_PREFIX, PytestEntry, Selection, names_for
from bot.selection.select import select_named


class ExtraTests:
    def __init__(self, change: Change, texts: Sequence[str], cwd: Path, policy: Policy) -> None:
        self._arguments: dict[str, Argument] = {}
        gone = []
        suites = {DOWNSTREAM_PREFIX + suite.name for suite in policy.downstream}
        self.suites = {text.partition("::")[0] for text in texts} & suites
        for text in dict.fromkeys(text for text in texts if text.partition("::")[0] not in suites):
            try:
                self._arguments[text] = parse_argument(change.head, text, cwd)
            except UsageError as error:
                gone.append(Unchecked(what=text, why=f"it is not in this commit: {error}", gap=True))
        found = list(self._arguments)
        more = select_named(change.head, found, cwd, policy) if found else Selection()
        entries = {entry.path: entry for entry in change.selection.entries}
        for entry in more.entries:
            entries[entry.path] = _joined(entries.get(entry.path, entry), entry)
        unchecked = (*change.selection.unchecked, *more.unchecked, *gone)
        self.selection = Selection(tuple(entries.values()), unchecked)

    def missing(self, tests: Collection[str]) -> Iterator[Unchecked]:
        """Yields the ids that name nothing, in files whose tests were collected."""
        known = names_for(tests) if self._arguments else set()
        for argument in self._arguments.values():
            name = f"{argument.path}::{argument.name}"
            if argument.name and argument.path in known and name not in known:
                yield Unchecked(what=name, why="there is no such test", gap=True)


def _joined(selected: PytestEntry, named: PytestEntry) -> PytestEntry:
    """Joins two selections in one file. Names and lines cannot be combined, so with both it runs whole."""
    names = tuple(dict.fromkeys(selected.names + named.names)) if selected.names and named.names else ()
    return replace(selected, names=names, unaffected=())
