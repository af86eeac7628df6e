"""The things that a review runs. Each kind of entry has a runner in `bot.run`."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from bot.analysis.codebase import BaseCodebase
from bot.analysis.diff import ChangedFile, hunks_of
from bot.analysis.folders import basename, outside_packages, parent
from bot.model import Location, Unchecked
from bot.policy import CONFIG_PATH, Downstream
from bot.policy.scripts import Script
from bot.probe.protocol import Launch

DOWNSTREAM_PREFIX = "downstream:"
SCRIPT_PREFIX = "script:"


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
    def arguments(self, test: str, sizes: Sequence[str], axes: Sequence[str]) -> list[str]:
        """Gives the arguments for `ranksweep` that run this test again, with these options for its sizes."""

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
class Variation:
    """A way to run one test on topologies that it would not take by itself."""

    # What follows `path::` in its id.
    name: str
    launch: Launch = ""
    # The literal number of ranks to replace with the count.
    resized_from: int = 0
    # Nothing says that the test should hold so. It counts only if it fails where the base passes.
    is_guess: bool = False
    is_on_hosts: bool = False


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
    # The lines of the tests that can wait for the others, which are edited or known to run the change.
    later: tuple[range, ...] = field(default=(), compare=False)
    # Only the tests of `unaffected` are to run, instead of only the others.
    inverted: bool = False
    variations: tuple[Variation, ...] = ()

    @property
    def id(self) -> str:
        return self.path

    @property
    def file(self) -> str:
        """The Python file that is loaded first."""
        return self.path

    def on_base(self, base: BaseCodebase) -> "PytestEntry | None":
        return replace(self, path=old) if (old := base.old_path(self.path)) else None

    def arguments(self, test: str, sizes: Sequence[str], axes: Sequence[str]) -> list[str]:
        return ["check", f"./{test}" if test.startswith("-") else test, *sizes]


@dataclass(frozen=True, kw_only=True)
class ScriptEntry(PytestEntry):
    """A launch line, which the probe runs as its one test. `path` is `script:NAME`, or a test file's own."""

    script: Script
    # The project's file that it starts; empty if that is a library's program.
    main: str
    # It comes from the command line, so a finding's command must repeat it.
    is_typed: bool = False
    # For how long it may train, or 0 for any time.
    seconds: float = 0

    @property
    def file(self) -> str:
        return self.main

    @property
    def test(self) -> str:
        return f"{self.path}::{'script' if self.main in ('', self.path) else basename(self.main)}"

    def on_base(self, base: BaseCodebase) -> "ScriptEntry | None":
        return self if not self.main or base.old_path(self.main) == self.main else None

    def arguments(self, test: str, sizes: Sequence[str], axes: Sequence[str]) -> list[str]:
        script = self.script
        if not (self.is_typed or axes):
            return super().arguments(self.path, sizes, axes)
        fixed = [
            *axes,
            *(f"{name}=1" for name in script.axis_names if f",{name}=" not in f",{','.join(axes)}"),
        ]
        given = {"--axes": ",".join(fixed) or None, "--prepare": script.prepare, "--steps": script.steps}
        given["--resume"] = None if axes else script.resume
        options = (str(word) for pair in given.items() if pair[1] is not None for word in pair)
        return ["run", *sizes, *options, "--", *shlex.split(script.run)]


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

    def arguments(self, test: str, sizes: Sequence[str], axes: Sequence[str]) -> list[str]:
        return ["check", *(["--base", self.base.commit[:12]] if self.base else ()), "--also", self.id]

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
