"""What a review asks to have run, and the `Executor` that it asks."""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Protocol, TypeVar

from bot.analysis.codebase import Codebase
from bot.probe.protocol import Location, Point
from bot.run.gpus import Gpus
from bot.run.results import Grid, entry_id
from bot.run.topology import Topology
from bot.selection.entries import Entry

_T = TypeVar("_T")
Watched = Mapping[Location, Sequence[Point]]


class Mode(Enum):
    # A first run: recorded, and repeated in other ways if the recording or the simulation stops a test.
    SURVEY = auto()
    RECORDED = auto()
    # Unrecorded, but training is watched and repeated on one device, as it is in a survey.
    TRAINING = auto()
    # As TRAINING, but tests on one host and scripts at plain counts are recorded. SURVEY and RECORDED
    # vary no test.
    VARIED = auto()
    # As VARIED with no training, but all ranks except the first get other data than the test gives them.
    UNEQUAL = auto()
    # Unrecorded, but training is watched, in which every second rank is given another gradient.
    UNEQUAL_GRADIENTS = auto()
    PLAIN = auto()
    # Unrecorded, one process at a time and with no speed-up, so that ranksweep cannot be the cause.
    ISOLATED = auto()

    @property
    def is_unequal(self) -> bool:
        return self in (Mode.UNEQUAL, Mode.UNEQUAL_GRADIENTS)

    @classmethod
    def recording(cls, is_varied: bool) -> "Mode":
        """Gives the mode that records the calls of the test's own ranks, or else of those that we chose."""
        return cls.VARIED if is_varied else cls.RECORDED


@dataclass(frozen=True)
class RunRequest:
    entry: Entry
    topology: Topology
    commit: Codebase
    mode: Mode = Mode.PLAIN
    # The ids of the entry's tests to run, or None for all that it selects.
    tests: frozenset[str] | None = None
    # To measure the noise: the functions whose arguments move by one rounding step. With any, one device
    # also repeats training from weights that are so moved.
    nudged: frozenset[str] = frozenset()
    # By the first line of their function, the points of which a survey reports whether they ran.
    watched: Watched = field(default_factory=dict)


@dataclass
class Budget:
    """The time that some runs share, from the first of them on, and their title in the progress line."""

    # With None, no progress is shown.
    title: str | None
    seconds: float
    # It is called, from any thread, with each result of a survey as it comes in.
    on_result: Callable[[Grid], None] | None = None

    @cached_property
    def end(self) -> float:
        return time.monotonic() + self.seconds


class Executor(Protocol):
    @property
    def gpus(self) -> Gpus | None:
        """The GPUs that it runs on, or None if it simulates devices."""

    @property
    def is_stopped(self) -> bool:
        """Whether it was told to stop, and so runs nothing more."""

    def run(self, requests: Sequence[RunRequest], budget: Budget) -> Grid:
        """Runs requests of one commit and mode. What cannot be run gets a result that says why."""

    def discard(self, tests: Collection[str]) -> None:
        """Makes sure that these tests' results are not reused by a later review."""


# Decides what to run without running it: it yields requests, is sent their results, and returns its answer.
RunPlan = Generator[Sequence[RunRequest], Grid, _T]


def carry_out(plan: RunPlan[_T], run: Callable[[Sequence[RunRequest], Budget], Grid], budget: Budget) -> _T:
    try:
        requests = next(plan)
        while True:
            requests = plan.send(run(requests, budget))
    except StopIteration as end:
        answer: _T = end.value
        return answer


def requests_for(
    entries: Iterable[Entry], tests: Mapping[Topology, Collection[str] | None], commit: Codebase, mode: Mode
) -> list[RunRequest]:
    """Asks, on each topology, for these test ids, or with None for all that the entries select."""
    by_entry: dict[tuple[str, Topology], set[str]] = {}
    for topology, ids in tests.items():
        for test in ids or ():
            by_entry.setdefault((entry_id(test), topology), set()).add(test)
    return [
        RunRequest(
            entry, topology, commit, mode, None if ids is None else frozenset(by_entry[entry.id, topology])
        )
        for entry in entries
        for topology, ids in tests.items()
        if ids is None or (entry.id, topology) in by_entry
    ]


def requests_by_test(
    entries: Iterable[Entry], due: Mapping[str, Iterable[Topology]], commit: Codebase, mode: Mode
) -> list[RunRequest]:
    """Asks for each test id on its own topologies."""
    tests: dict[Topology, set[str]] = {}
    for test, topologies in due.items():
        for topology in topologies:
            tests.setdefault(topology, set()).add(test)
    return requests_for(entries, tests, commit, mode)
