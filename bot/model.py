"""What a review says: findings, the outcomes of tests, and what was not checked."""

import operator
from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from bot.probe.protocol import Location as Location

STOPPED = "the review was stopped"
# The most jobs that a matrix of GitHub Actions may have.
MAX_SHARDS = 256


class UsageError(Exception):
    """The command line or the config is wrong. The message is for the user."""


class Kind(StrEnum):
    INDIVISIBLE = "indivisible"
    DROPPED_TOKENS = "dropped-tokens"
    MISMATCH = "mismatch"
    HANG = "hang"
    DEVICE_BINDING = "device-binding"
    FAILS_AT_SCALE = "fails-at-scale"


class Basis(StrEnum):
    REPRODUCED = "reproduced"
    SUSPECTED = "suspected"


class Level(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Status(StrEnum):
    """How one test ended at one count."""

    PASSED = "passed"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    SKIPPED = "skipped"
    NEEDS_GPU = "needs-gpu"
    NOT_RUN = "not-run"

    @property
    def is_failure(self) -> bool:
        return self in (Status.FAILED, Status.CRASHED, Status.TIMED_OUT)


class Verdict(StrEnum):
    PASSED = "passed"
    PARTLY_CHECKED = "partly-checked"
    FAILED = "failed"
    COULD_NOT_CHECK = "could-not-check"

    @property
    def exit_status(self) -> int:
        return {Verdict.FAILED: 1, Verdict.COULD_NOT_CHECK: 3}.get(self, 0)


class Platform(StrEnum):
    """What the tests ran on. `SIMULATED` is `--gpu` on pretended GPUs."""

    CPU = "cpu"
    CUDA = "cuda"
    ROCM = "rocm"
    SIMULATED = "simulated"

    @property
    def is_real_gpu(self) -> bool:
        return self in (Platform.CUDA, Platform.ROCM)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Fix(Frozen):
    # Unified, with git's `a/` and `b/`, against the checked tree.
    diff: str
    verified: bool
    # What the edit does, the counts at which it was run, and what to mind before applying it.
    summary: str = ""
    counts: tuple[int, ...] = ()
    caution: str = ""


class Finding(Frozen):
    kind: Kind
    evidence: Basis
    level: Level
    path: str
    line: int
    message: str
    tests: tuple[str, ...] = ()
    failing_counts: tuple[int, ...] = ()
    passing_counts: tuple[int, ...] = ()
    # The names of the failing topologies that have several hosts or a layout.
    failing_topologies: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)
    introduced: bool | None = None
    fix: Fix | None = None
    command: str = ""
    source: str = ""
    traceback: str = ""
    copies: tuple[Location, ...] = ()

    @property
    def location(self) -> Location:
        return Location(path=self.path, line=self.line)


class SweptTest(Frozen):
    id: str
    outcomes: dict[int, Status]
    # By name, on several hosts and in layouts.
    topologies: dict[str, Status] = Field(default={}, exclude_if=operator.not_)
    # The outcomes are those of an earlier check, and nothing that the test ran has changed since.
    cached: bool = Field(default=False, exclude_if=operator.not_)


class Unchecked(Frozen):
    what: str
    why: str
    # A skip is the project's choice. A file that does not load, or a spent budget, leaves a gap.
    gap: bool = False
    needs_gpu: bool = False


class ChangedFunction(Frozen):
    """A changed function that depends on the topology, and how far tests took it."""

    name: str
    path: str
    line: int
    # The most devices or ranks that it ran on; 0 if it never ran.
    devices: int
    # The changed lines that had to run on several devices, and did not.
    missed_lines: tuple[int, ...] = ()
    # What would have noticed a wrong result there: "assertions", "values", "replay", "training" or "base".
    judged_by: tuple[str, ...] = ()
    # What is missing and what would close the gap, or nothing.
    gap: str = ""

    @property
    def label(self) -> str:
        return f"{self.name} at {self.path}:{self.line}"


class TrainingStep(Frozen):
    """One update on several devices, beside the same on one. A figure that is not finite is None."""

    step: int
    # One device's loss, and the norm of the gradient on several devices and on one.
    loss: float | None
    norm: float | None
    norm_on_one: float | None
    # How far each is from one device's, as a share of its norm.
    gradient: float | None
    clipped: float | None
    update: float | None
    agrees: bool

    @property
    def difference(self) -> float:
        """That of the gradient, or else of the update."""
        gradients = [each for each in (self.gradient, self.clipped) if each is not None]
        return max(gradients if self.agrees and gradients else [*gradients, self.update or 0])


class JudgedTraining(Frozen):
    """A test's or script's training on one topology."""

    test: str
    topology: str
    # By way of judging, whether it was sound.
    judged: dict[str, bool]
    steps: tuple[TrainingStep, ...] = ()


class Override(Frozen):
    """A line of the change that keeps findings from failing the check."""

    kind: Literal["suppression", "pin"]
    path: str
    line: int
    source: str
    # Whether this review has a finding that it suppresses, or makes a note of.
    hides: bool


class Shard(Frozen):
    """One of the parts of a review, and what it takes to join their reports."""

    index: int = Field(ge=1, le=MAX_SHARDS)
    total: int = Field(ge=1, le=MAX_SHARDS)
    # A digest of the entries of all parts, on which they must agree.
    selection: str = ""
    # How many tests it can speak for, and the config's keys that decide the verdict.
    checked: int = 0
    fail_on: tuple[Level, ...] = ()
    fail_on_gaps: bool = False

    def __str__(self) -> str:
        return f"shard {self.index}/{self.total}"


class Report(Frozen):
    model_config = ConfigDict(serialize_by_alias=True)

    version: Literal[1] = Field(default=1, alias="schema")
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    tests: tuple[SweptTest, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    suppressed: tuple[Finding, ...] = ()
    coverage: tuple[ChangedFunction, ...] = Field(default=(), exclude_if=operator.not_)
    training: tuple[JudgedTraining, ...] = Field(default=(), exclude_if=operator.not_)
    overrides: tuple[Override, ...] = Field(default=(), exclude_if=operator.not_)
    counts: tuple[int, ...] = ()
    probe_counts: tuple[int, ...] = ()
    static_only: bool = False
    head: str | None = None
    base: str | None = None
    platform: Platform = Platform.CPU
    # How many GPUs the runner had.
    devices: int | None = None
    shard: Shard | None = Field(default=None, exclude_if=operator.not_)

    @classmethod
    def could_not_check(cls, what: str, why: str) -> "Report":
        return cls(verdict=Verdict.COULD_NOT_CHECK, unchecked=(Unchecked(what=what, why=why, gap=True),))


def listed(items: Iterable[object]) -> str:
    """`1, 2 and 4`."""
    *most, last = [str(item) for item in items] or [""]
    return f"{', '.join(most)} and {last}" if most else last


def counted(number: int, noun: str) -> str:
    """`1 test`, `2 tests`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def on_devices(counts: Iterable[int]) -> str:
    """`1 device`, `2, 4 and 8 devices`."""
    ordered = sorted(counts)
    return "1 device" if ordered == [1] else f"{listed(ordered)} devices"
