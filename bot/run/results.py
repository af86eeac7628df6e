"""How tests ended, on one topology and across topologies."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from bot.model import Location, Status
from bot.probe.protocol import (
    LIFTED,
    Capabilities,
    CopiesDiffer,
    FileOverwritten,
    Launch,
    Observations,
    Point,
    Printed,
    Reached,
    Replay,
    WrapperSaved,
)
from bot.run.failure import Failure
from bot.run.joint_calls import JointCall
from bot.run.speedups.dependencies import Dependencies
from bot.run.topology import Topology
from bot.run.training import Training


@dataclass(frozen=True, kw_only=True)
class RunResult(Observations):
    """How one test ended on one topology, and what was observed on the way."""

    status: Status
    # If it proves nothing, that leaves the review incomplete.
    gap: bool = False
    failure: Failure | None = None
    # The topology that it really had, if a framework that drives all devices from one process was started.
    seen: Topology | None = None
    # The sizes of the worlds of ranks that it made, and whether one of them asked for NCCL.
    ranks: tuple[int, ...] = ()
    nccl: bool = False
    # How pytest was started, if it ran in several processes.
    launch: Launch = ""
    # It ran in a way, or on a topology, that we chose and the test did not.
    is_varied: bool = False
    # The project's own code gives a group or mesh a size that we changed, and may go on believing in that.
    is_size_overruled: bool = False
    # A failure that counts only because this other test of its file passes there.
    sibling: str = ""
    # Ranks that it started itself looked for their host.
    host_was_asked: bool = False
    # The first file that several of its ranks wrote.
    overwritten: FileOverwritten | None = None
    # Of each framework that its processes had imported.
    capabilities: tuple[Capabilities, ...] = ()
    joint_calls: tuple[JointCall, ...] = ()
    # Those are of the ranks that we chose, and not of the test's own.
    has_varied_calls: bool = False
    replays: tuple[Replay, ...] = ()
    training: Training | None = None
    saved_wrapper: WrapperSaved | None = None
    unequal_copies: CopiesDiffer | None = None
    printed: tuple[Printed, ...] = ()
    # Of a test that runs changed code: how it ended on the base commit, if that was asked.
    on_base: "RunResult | None" = None
    # The watched points that ran in it, or while its file was loaded.
    reached: tuple[Reached, ...] = ()
    # Those that first ran after an update of the weights.
    reached_late: tuple[Point, ...] = ()
    # It comes from an earlier review, and nothing that it depends on has changed.
    reused: bool = False

    @property
    def wants_more_devices(self) -> bool:
        return bool(self.failure and self.failure.wants_more_devices)

    @property
    def is_by_chance(self) -> bool:
        """Whether it is a test for one rank whose copies raced to write a file."""
        return bool(self.overwritten) and self.launch in LIFTED

    def devices_asked_for(self, on: Topology) -> int:
        """A test that never asked for the devices has run on one, however many there were."""
        return on.devices if self.count_was_asked and not self.count_independent else 1


Row = dict[Topology, RunResult]


def not_run(why: str) -> RunResult:
    return RunResult(status=Status.NOT_RUN, why=why, gap=True)


def with_recording(new: RunResult, old: RunResult | None, keeps_old: bool = False) -> RunResult:
    """Of a variation only the calls that ranks make together count. The test's own run shows the rest."""
    if not old:
        return replace(new, is_varied=True)
    recorded = {name: getattr(old, name) for name in ("ran", "calls", "replays", "unrecorded")}
    is_new = not (keeps_old or new.is_size_overruled or new.status is Status.NOT_RUN)
    joint_calls = (new if is_new else old).joint_calls
    return replace(new, is_varied=True, joint_calls=joint_calls, has_varied_calls=is_new, **recorded)


def entry_id(test: str) -> str:
    """Gives the id of a test's entry: the path of its file, or the name of its command."""
    return test.partition("::")[0]


def family(test: str) -> str:
    """Gives the id of a test's function, without its parameters."""
    return test.partition("[")[0]


def passing(row: Row) -> tuple[Topology, ...]:
    return tuple(topology for topology, result in row.items() if result.status is Status.PASSED)


@dataclass
class Run:
    """The results on one topology."""

    tests: dict[str, RunResult] = field(default_factory=dict)
    # By id, the entries that failed to load or were skipped whole. That result stands for their tests.
    files: dict[str, RunResult] = field(default_factory=dict)
    # Where each collected test is defined; line 0 if that is not in the project.
    defined: dict[str, Location] = field(default_factory=dict)
    # For the cache: the tests that were not selected, and by test file what its processes depended on.
    unselected: dict[str, Location] = field(default_factory=dict)
    dependencies: dict[str, list[Dependencies]] = field(default_factory=dict)

    def cases_of(self, test: str) -> list[RunResult]:
        """Gives the results of the test's function with each of its parameters."""
        function = family(test) + "["
        return [result for other, result in self.tests.items() if other.startswith(function)]

    def update(self, other: "Run") -> None:
        self.tests.update(other.tests)
        self.files.update(other.files)
        self.defined.update(other.defined)
        self.unselected.update(other.unselected)
        for path, each in other.dependencies.items():
            self.dependencies[path] = [*self.dependencies.get(path, ()), *each]


@dataclass
class Grid:
    """Results with tests down and topologies across."""

    runs: dict[Topology, Run] = field(default_factory=dict)

    @property
    def defined(self) -> dict[str, Location]:
        return {test: place for _, run in sorted(self.runs.items()) for test, place in run.defined.items()}

    @property
    def tests(self) -> set[str]:
        """Those that have a result on some topology."""
        return {test for run in self.runs.values() for test in run.tests}

    @property
    def results(self) -> Iterable[RunResult]:
        return (
            result
            for run in self.runs.values()
            for each in (run.tests, run.files)
            for result in each.values()
        )

    def row(self, test: str) -> Row:
        """Leaves out a topology on which the test does not exist, as parameters may depend on the count."""
        results = (
            (on, run.tests.get(test) or run.files.get(entry_id(test))) for on, run in self.runs.items()
        )
        return {topology: result for topology, result in sorted(results) if result}

    def put(self, test: str, on: Topology, result: RunResult) -> None:
        """Sets one result of a test that has been collected on some topology."""
        defined = next(each.defined[test] for each in self.runs.values() if test in each.defined)
        run = self.runs.setdefault(on, Run())
        run.defined[test], run.tests[test] = defined, result

    def update(self, other: "Grid") -> None:
        for topology, run in other.runs.items():
            self.runs.setdefault(topology, Run()).update(run)

    def code_run_by(self, tests: Iterable[str]) -> dict[str, set[int]]:
        """Gives, by file, the first lines of these tests and of the project's functions that they called."""
        defined, lines = self.defined, defaultdict(set)
        for test in tests:
            for place in {defined[test], *(at for result in self.row(test).values() for at in result.ran)}:
                if place.line:
                    lines[place.path].add(place.line)
        return lines
