"""The things that a review runs. Each kind of entry has a runner in `bot.run`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from bot.analysis.codebase import BaseCodebase
from bot.analysis.diff import ChangedFile, hunks_of
from bot.analysis.folders import basename, outside_packages, parent
from bot.model import Location, Unchecked
from bot.policy import CONFIG_PATH, Downstream

DOWNSTREAM_PREFIX = "downstream:"


class Entry(ABC):
    """Something that runs on a topology and gives results for its tests, whose ids begin with its own."""

    # Whether running it may build it. It is then costly to repeat, and its base may fail to build.
    is_built = False

    @property
    @abstractmethod
    def id(self) -> str: ...

    @abstractmethod
    def on_base(self, base: BaseCodebase) -> "Entry | None":
        """Gives the entry as the base commit has it, or None if it is new."""

    @abstractmethod
    def arguments(self, test: str, counts: Iterable[int]) -> list[str]:
        """Gives the arguments for `ranksweep check` that run this test again."""

    @property
    def label(self) -> str:
        """What findings call it, if its tests' ids do not say enough. Its findings then stay its own."""
        return ""

    @property
    def counts(self) -> tuple[int, ...]:
        """The counts that the config gives it. It is meant to pass at each, even the smallest."""
        return ()

    @property
    def base_is_separate(self) -> bool:
        """Whether a run on the base commit uses nothing of the change."""
        return True


@dataclass(frozen=True)
class PytestEntry(Entry):
    """The selected tests of one file. Paths are relative to the repository's root, which is ``."""

    path: str
    # The folder that pytest starts in.
    project: str = ""
    # Imports between this file and the change: 0 if it was changed or named.
    distance: int = 0
    # What follows `path::` in the test ids that the user named. Empty means all.
    names: tuple[str, ...] = ()
    # The lines of each test function that the change cannot affect, decorators included. The probe drops
    # the tests defined there, so one whose origin is unclear (generated, inherited) still runs.
    unaffected: tuple[range, ...] = ()
    # Where any test may be affected, the lines of those that were not themselves edited. They can wait.
    unedited: tuple[range, ...] = field(default=(), compare=False)
    # Only the tests of `unaffected` are to run, instead of only the others.
    inverted: bool = False

    @property
    def id(self) -> str:
        return self.path

    def on_base(self, base: BaseCodebase) -> "PytestEntry | None":
        return replace(self, path=old) if (old := base.old_path(self.path)) else None

    def arguments(self, test: str, counts: Iterable[int]) -> list[str]:
        return [f"./{test}" if test.startswith("-") else test, "--counts", ",".join(map(str, counts))]


@dataclass(frozen=True)
class CommandEntry(Entry):
    """A shell command from the config that reports its tests as JUnit XML: a downstream suite."""

    is_built = True

    suite: Downstream
    # The changed files that match its `paths`, and the commit that they changed from.
    files: tuple[str, ...]
    base: BaseCodebase | None
    # The config's `setup` has compiled something from the change, which a run on the base would use too.
    head_is_installed: bool = False
    # The folders of its copy that go before whatever is installed.
    import_roots: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return DOWNSTREAM_PREFIX + self.suite.name

    @property
    def label(self) -> str:
        return f"the downstream suite {self.suite.name}"

    @property
    def counts(self) -> tuple[int, ...]:
        return self.suite.counts

    @property
    def base_is_separate(self) -> bool:
        return not self.head_is_installed

    def on_base(self, base: BaseCodebase) -> "CommandEntry":
        roots = {path: outside_packages(path, base.paths) for path in self.files if path.endswith(".py")}
        of_packages = (root for path, root in roots.items() if root and root != parent(path))
        return replace(self, import_roots=(".", *dict.fromkeys(of_packages)))

    def arguments(self, test: str, counts: Iterable[int]) -> list[str]:
        return [*(["--base", self.base.commit[:12]] if self.base else ()), "--also", self.id]

    def place(self, failure: str) -> Location:
        """Gives the first changed line of the file that a failure's text names, or else of the first file."""
        files = [path for path in self.files if self.base and path in self.base.head.paths]
        if not self.base or not files:
            return Location((*self.files, CONFIG_PATH)[0], 1)
        return self.base.shared(_first_change, min(files, key=lambda path: basename(path) not in failure))


def _first_change(base: BaseCodebase, path: str) -> Location:
    hunks = hunks_of(base.root, base.commit, ChangedFile(path, path))
    return Location(path, hunks[0].new.start if hunks else 1)


@dataclass(frozen=True)
class Selection:
    # Nearest to the change first.
    entries: tuple[PytestEntry, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()


def names_for(tests: Iterable[str]) -> set[str]:
    """Gives every file, class, function and id that one of these tests falls under."""
    return {test[: end.start()] for test in tests for end in re.finditer(r"(?=::|\[|\Z)", test)}
