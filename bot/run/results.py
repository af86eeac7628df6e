"""How tests ended, at one count and across counts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from bot.model import Frozen, Location, Status
from bot.run.observed import Call, Replay
from bot.run.usage import Usage

# Types of failure that the sweep itself finds.
HANG, MISBOUND = "Hang", "WrongDevice"


class Uneven(Frozen):
    """A size that did not divide. `axis` says in words whose size it is."""

    size: int
    divisor: int
    axis: str


class Failure(Frozen):
    type: str
    message: str
    # The project's frames, outermost first.
    frames: tuple[Location, ...] = ()
    uneven: Uneven | None = None
    # Why it may come from the simulation of CUDA.
    needs_gpu: str | None = None
    # What each rank was doing.
    ranks: str = ""

    @property
    def summary(self) -> str:
        lines = " ".join(line.strip() for line in self.message.splitlines()[:3] if line.strip())
        # pytest goes on to explain each part of a failed `assert`.
        lines = lines.partition(" +  where ")[0]
        return f"{self.type}: {lines[:300]}".rstrip(": ")


class Backend(Frozen):
    """What a framework really ran on."""

    framework: str
    platform: str
    count: int


class Result(Frozen):
    status: Status
    why: str = ""
    gap: bool = False
    failure: Failure | None = None
    seconds: float = 0
    # The count that JAX really had, if it was started.
    devices: int | None = None
    # On real GPUs, the frameworks that the process had used by the end of this test.
    backends: tuple[Backend, ...] = ()
    # The project fixes both the CPU platform and a count.
    pinned: bool = False
    # It ran once, in a process that never met the count, and the result stands for every count.
    blind: bool = False
    # It comes from an earlier review, and nothing that it rests on has changed.
    reused: bool = False
    # The sizes of the PyTorch worlds that it made, and whether one of them asked for NCCL.
    ranks: tuple[int, ...] = ()
    nccl: bool = False
    # PyTorch was loaded, and shown simulated CUDA devices.
    cuda: bool = False
    # It looked for the variables that torchrun sets.
    wants_launcher: bool = False
    # The first line of each project function that the test called.
    ran: tuple[Location, ...] = ()
    calls: tuple[Call, ...] = ()
    # Calls were recorded, to be replayed when all tests have run.
    replay_due: bool = False
    replays: tuple[Replay, ...] = ()
    # What recording had to leave out, and why.
    unrecorded: tuple[str, ...] = ()


def not_run(why: str) -> Result:
    return Result(status=Status.NOT_RUN, why=why, gap=True)


def file_of(test: str) -> str:
    return test.partition("::")[0]


@dataclass
class Run:
    """One count."""

    tests: dict[str, Result] = field(default_factory=dict)
    # Files that failed to load or were skipped whole. That result stands for their tests.
    files: dict[str, Result] = field(default_factory=dict)
    # Where each collected test is defined; line 0 if that is not in the project.
    defined: dict[str, Location] = field(default_factory=dict)
    # For the cache: the tests that were not selected, and by test file what its processes depended on.
    passed_over: dict[str, Location] = field(default_factory=dict)
    usages: dict[str, list[Usage]] = field(default_factory=dict)

    def update(self, other: "Run") -> None:
        self.tests.update(other.tests)
        self.files.update(other.files)
        self.defined.update(other.defined)
        self.passed_over.update(other.passed_over)
        for path, usages in other.usages.items():
            self.usages[path] = [*self.usages.get(path, ()), *usages]


Row = dict[int, Result]


@dataclass
class Grid:
    """Tests down, counts across."""

    runs: dict[int, Run] = field(default_factory=dict)

    @property
    def defined(self) -> dict[str, Location]:
        return {test: place for _, run in sorted(self.runs.items()) for test, place in run.defined.items()}

    def row(self, test: str) -> Row:
        """A count is missing where the test does not exist: parameters may depend on the count."""
        results = ((n, run.tests.get(test) or run.files.get(file_of(test))) for n, run in self.runs.items())
        return {count: result for count, result in sorted(results) if result}

    def update(self, other: "Grid") -> None:
        for count, run in other.runs.items():
            self.runs.setdefault(count, Run()).update(run)

    def code_run_by(self, tests: Iterable[str]) -> dict[str, set[int]]:
        """By file, the first lines of these tests and of the project's functions that they called."""
        defined, lines = self.defined, defaultdict(set)
        for test in tests:
            for place in {
                defined[test],
                *(place for result in self.row(test).values() for place in result.ran),
            }:
                if place.line:
                    lines[place.path].add(place.line)
        return lines
