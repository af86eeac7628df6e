"""What one test has shown of one cause. Each way of judging results is a subclass, in `judges/`."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.model import Fix, Kind, Level, Location
from bot.rules import copies_of
from bot.rules.changed_code import WatchedFunction
from bot.run.failure import Failure
from bot.run.requests import Mode, RunRequest, requests_for
from bot.run.results import Grid, passing
from bot.run.topology import Topology
from bot.selection.entries import Entry

Entries = Mapping[str, Entry]


@dataclass(frozen=True)
class Rerun:
    mode: Mode
    topologies: tuple[Topology, ...]
    # Inputs move by one rounding step, to measure the noise.
    is_nudged: bool = False

    @property
    def way(self) -> tuple[Mode, bool]:
        """Reruns that agree in this can share their processes."""
        return self.mode, self.is_nudged


@dataclass(frozen=True)
class NotChecked:
    """What the review cannot vouch for. The report appends the failure and topologies to `why`."""

    what: str
    why: str
    gap: bool = False
    needs_gpu: bool = False
    failure: Failure | None = None
    topologies: tuple[Topology, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence(ABC):
    # It is reported only as a regression.
    needs_sound_base: ClassVar[bool] = False
    # The base seldom makes it one, so that is asked before any time is spent on confirming it.
    asks_base_first: ClassVar[bool] = False
    # The level of its finding if nothing is known of the base commit, and if that is free of it.
    level_if_new: Level = Level.ERROR
    level_if_regression: Level = Level.ERROR

    entry: Entry
    test: str
    # Where the test is defined, and where the finding points.
    defined: Location
    location: Location
    kind: Kind
    # The exception's type or the function's name: what stays the same when lines move.
    name: str
    failing: tuple[Topology, ...]
    passing: tuple[Topology, ...]
    # The topology that the others are compared with, whether this very test exists there, and the topology
    # that `detail` or `failure` is from.
    baseline: Topology
    exists_at_baseline: bool = True
    example: Topology
    # The project's lines that are involved: the traceback, or the functions that ran.
    trail: tuple[Location, ...] = ()
    # What was seen: how the test failed, or what was measured.
    failure: Failure | None = None
    detail: str = ""
    # Further lines for the finding: what else points to the cause, why its line is the cause, and why an
    # edit that showed this is no fix.
    hints: tuple[str, ...] = ()
    reason: str = ""
    why_no_fix: str = ""
    # The tests that run with it in every rerun, as it needs them. Each is what follows the entry's id.
    beside: tuple[str, ...] = ()
    pinned: bool = False
    introduced: bool | None = None
    # The base commit ran the same test, and showed that it is sound there.
    is_regression: bool = False
    # The changed line whose reversal ends it.
    culprit: Location | None = None
    fix: Fix | None = None
    # The lines that an edit has shown to be the cause.
    causes: frozenset[Location] = frozenset()

    @classmethod
    @abstractmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        """Finds all evidence of this kind. `counted` leaves out the probe counts."""

    @abstractmethod
    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        """Gives the first line of a finding that this evidence leads."""

    def is_expected(self, grid: Grid, head: Codebase) -> bool:
        """Whether the test, which passes, says that this is as it should be."""
        return False

    def may_come_from(self, changed: Sequence[WatchedFunction]) -> bool:
        """With `needs_sound_base`: whether it is worth a run of the base."""
        return True

    @property
    def confirmations(self) -> Sequence[Rerun]:
        """The reruns, one after another, in each of which it must show again."""
        return ()

    @property
    def can_be_confirmed_under_load(self) -> bool:
        """Whether reruns beside the sweep will do, as no other process can have caused it."""
        return False

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | NotChecked | None:
        """Gives the evidence with what a rerun has added, a reason to doubt it, or None if refuted."""
        return self

    def elsewhere(self, first: Grid) -> Self | None:
        """Gives it as another topology showed it, to be confirmed there if it did not show again."""
        return None

    @property
    def on_base(self) -> Rerun:
        """The run that would show it on the base commit."""
        return Rerun(Mode.RECORDED, (self.baseline, self.failing[0]))

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        """Yields those that another commit's results show too."""
        # The results may hold the tests of other evidence too.
        defined = {each.test: each.defined for each in evidence}
        own = Grid({on: replace(run, defined=defined) for on, run in grid.runs.items()})
        found = cls.detect(own, {each.entry.id: each.entry for each in evidence}, ())
        keys = {(each.test, each.name, topology) for each in found for topology in each.failing}
        return (each for each in evidence if (each.test, each.name, each.failing[0]) in keys)

    def is_at_same_place(self, base: BaseCodebase, base_results: Grid) -> bool:
        """Of evidence that the base shows: whether it does so where the change does."""
        return True

    def is_absent_from(self, grid: Grid) -> bool:
        """Whether a run like `on_base` shows that another tree is free of it."""
        row = grid.row(self.test)
        passes = set(self.on_base.topologies) <= set(passing(row))
        return passes and self.was_looked_for(grid) and not any(self.shown_by([self], grid))

    def predates(self, base: BaseCodebase, base_results: Grid) -> bool:
        """Whether the code shows that the base has it too, although no test of the base can."""
        return False

    def was_looked_for(self, grid: Grid) -> bool:
        """Whether these results would have shown it, if it were still there."""
        return True

    def cause(self, head: Codebase) -> Hashable:
        """What evidence of one kind and cause has in common."""
        if self.kind is Kind.DROPPED_TOKENS:
            return frozenset([self.location, *copies_of(head, self.location)])
        return self.location, self.name if self.kind is Kind.FAILS_AT_SCALE else ""

    @property
    def is_excused_by_pin(self) -> bool:
        """A pin holds for the tests. The library's users have other counts, so it excuses no regression."""
        return self.pinned and not self.is_regression

    @property
    def level(self) -> Level:
        if self.introduced is False or self.is_excused_by_pin:
            return Level.NOTE
        return self.level_if_regression if self.is_regression else self.level_if_new


def requests_to_rerun(reruns: Iterable[tuple[Evidence, Rerun]], commit: Codebase) -> list[RunRequest]:
    """The reruns must be of one way."""
    entries: dict[Entry, None] = {}
    tests: dict[Topology, set[str]] = defaultdict(set)
    nudged, mode = set(), Mode.PLAIN
    for evidence, rerun in reruns:
        entries[evidence.entry], mode = None, rerun.mode
        nudged.update([evidence.name] * rerun.is_nudged)
        for topology in rerun.topologies:
            tests[topology].update([evidence.test], (evidence.entry.id + each for each in evidence.beside))
    return [replace(each, nudged=frozenset(nudged)) for each in requests_for(entries, tests, commit, mode)]
