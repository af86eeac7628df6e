"""Which downstream suites a change sets off, and where."""

import posixpath
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from bot.analysis.codebase import BaseCodebase
from bot.analysis.git import git, spare_index
from bot.analysis.patch import hunk_ranges
from bot.model import Location
from bot.policy import CONFIG_PATH, Downstream, Policy
from bot.selection.change import Change

PREFIX = "downstream:"


@dataclass(frozen=True)
class Triggered:
    suite: Downstream
    # The changed files that match its `paths`.
    files: tuple[str, ...]

    @property
    def id(self) -> str:
        return PREFIX + self.suite.name

    def place(self, base: BaseCodebase | None, failure: str) -> Location:
        """The first changed line of the file that a failure names, or else of the first one."""
        files = [path for path in self.files if base and path in base.head.paths]
        if not base or not files:
            return Location(path=(*self.files, CONFIG_PATH)[0], line=1)
        path = min(files, key=lambda path: posixpath.basename(path) not in failure)
        diff = ("--literal-pathspecs", "diff", "--no-ext-diff", "--no-textconv", "--no-color", "-U0")
        with spare_index(base.root) as index:
            hunks = hunk_ranges(git(base.root, *diff, base.commit, "--", path, index=index))
        return Location(path=path, line=hunks[0].new.start if hunks else 1)

    def import_roots(self, base: BaseCodebase) -> list[str]:
        """The folders from which the packages of the changed Python files are imported."""
        roots = []
        for folder in (posixpath.dirname(path) for path in self.files if path.endswith(".py")):
            root = folder
            while root and f"{root}/__init__.py" in base.paths:
                root = posixpath.dirname(root)
            roots += [root] if root and root != folder else []
        return [".", *dict.fromkeys(roots)]


def triggered(change: Change, policy: Policy, asked: Collection[str]) -> Iterator[Triggered]:
    """Naming paths asks about those alone, and about the suites in `asked`."""
    diff = change.base.diff if change.base else ()
    changed = dict.fromkeys(path for file in diff for path in (file.path, file.old_path) if path)
    for suite in policy.downstream:
        found = Triggered(suite, tuple(path for path in changed if suite.is_triggered_by([path])))
        if found.id in asked or (found.files and change.named is None):
            yield found
