"""The job that the parent gives the probe, and the messages that the probe sends back.

Both sides use these classes. The probe builds them; the parent validates them with pydantic, which refuses
an unknown field. The project's code runs beside the probe, so every message is untrusted.
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal


@dataclass(frozen=True)
class Location:
    """A line of the project. The path is relative to the repository's root."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


Locations = tuple[Location, ...]


@dataclass(frozen=True)
class Point:
    """Where a statement starts, or a branch of an expression that may be passed over."""

    place: Location
    column: int
    is_branch: bool = False


@dataclass(frozen=True)
class FileSelection:
    """Which tests of a file are to run. The fields are those of `PytestEntry`."""

    names: list[str]
    unaffected: list[tuple[int, int]]
    inverted: bool

    def selects(self, test: str, defined: Location) -> bool:
        own = test.partition("::")[0]
        if self.names:
            ids = (f"{own}::{name}" for name in self.names)
            return any(test == each or test.startswith((f"{each}::", f"{each}[")) for each in ids)
        lines = self.unaffected if defined.path == own else ()
        return any(start <= defined.line < stop for start, stop in lines) == self.inverted


@dataclass(frozen=True)
class OwnPackage:
    """A package of the repository."""

    folder: str
    # It lies where a project keeps what it ships, so it is meant even if none of its name is installed.
    is_certain: bool


# How pytest itself is started several times. As every rank: with torchrun's variables; as xdist's workers;
# with a test's group of one made larger; or in a group that the test does not make. Or once for each host.
Launch = Literal["", "ranks", "workers", "lifted", "joined", "processes"]
# In these, every rank runs a test that is written for one.
LIFTED = ("lifted", "joined")
# After a method's name, it stands for the buffers of its module.
BUFFERS = ".buffers"
KILLED = "its process was killed, perhaps for lack of memory"


@dataclass(frozen=True)
class ScriptJob:
    """A launch line to run as a test."""

    test: str
    # The file that it starts, if that is the project's, and the folder to start in.
    main: str
    folder: str
    # For a shell. Then a command for each host, and the variables for all.
    prepare: str
    commands: list[list[str]]
    env: dict[str, str]
    # Stop after this many updates of the weights, or with 0 never; and whether the user expects any.
    steps: int
    expects_steps: bool
    # Give up after so much CPU time from the first update on, or with 0 never.
    seconds: float
    # If `commands` resume from a checkpoint: the number of devices that save it, and the commands that save
    # and resume on those. There is no `control` if `commands` run on as many.
    saved_on: int
    save: list[list[str]]
    control: list[list[str]]


@dataclass(frozen=True)
class OwnPace:
    """How one device takes in data when it is left to itself."""

    # The loader that it trains on, and for each step the batches from it and the forward passes.
    loader: str
    batches: list[int]
    passes: list[int]


@dataclass(frozen=True)
class TrainingJob:
    """Has the probe watch training."""

    # Where several devices leave their first weights and their data, or one device finds them.
    folder: str
    # Take dropout and BatchNorm out.
    is_steady: bool = False
    # Only for one device that repeats what several did: by test id.
    paces: dict[str, OwnPace] | None = None
    # To measure the noise: move the weights by one rounding step, and seed the generators anew.
    is_nudged: bool = False
    # Turn every second rank's gradient round, to see whether it is reduced. Nothing is left in `folder`.
    is_unequal: bool = False


@dataclass(frozen=True)
class ProbeJob:
    """What one probe process is to run."""

    # The scratch copy to run in, the checkout that it is a copy of, and the file to append messages to.
    root: str
    origin: str
    messages: str
    # The devices of all hosts together.
    count: int
    hosts: int
    files: dict[str, FileSelection]
    script: ScriptJob | None
    # By dotted name, the nearest to the tests first.
    packages: dict[str, list[OwnPackage]]
    pytest_args: list[str]
    gpu_packages: list[str]
    # The test ids to run, or None for all; and those that already have a result.
    only: list[str] | None
    done: list[str]
    record: bool
    training: TrainingJob | None
    # By file, the line, column and `is_branch` of each `Point` to report.
    watched: dict[str, list[tuple[int, int, bool]]]
    # The functions whose float arguments are moved by one rounding step, to measure the noise.
    nudged: list[str]
    # Each rank changes, in its own way, the data that the test gives to the project's functions.
    unequal_data: bool
    # The counts at which to replay calls, and the tests whose calls another process replays.
    replay_counts: list[int]
    replayed: list[str]
    # After this time on the monotonic clock, replay what is recorded instead of starting another test.
    replay_by: float | None
    # On real GPUs nothing is simulated or forced.
    on_cpu: bool
    simulate_gpus: bool
    launch: Launch
    # The literal number of ranks in the test code to replace with the count, or 0.
    resized_from: int
    # A test's axis, or empty. In a JAX mesh or a lifted test it gets all devices. With `resized_from`, it
    # keeps its size.
    axis: str
    # Each Python process that a test starts gets a hash seed of its own.
    own_hash_seeds: bool
    # While this file exists, wait between two tests.
    pause_file: str
    # Run no test, but the self-test of the framework with this name.
    self_test: str
    # The speed-ups. `store` is the folder for compiled code, or empty.
    store: str
    fork_ranks: bool
    fork_per_count: bool
    detect_count_queries: bool
    # The file in which a detection pass that is still running tells its results, or empty.
    follows: str
    track_dependencies: bool

    @classmethod
    def read(cls, file: str) -> ProbeJob:
        with open(file, "rb") as stream:
            given = json.load(stream)
        files = {path: FileSelection(**each) for path, each in given["files"].items()}
        packages = {name: [OwnPackage(**each) for each in found] for name, found in given["packages"].items()}
        script = given["script"] and ScriptJob(**given["script"])
        if (training := given["training"]) and training["paces"]:
            training["paces"] = {test: OwnPace(**each) for test, each in training["paces"].items()}
        given |= {"files": files, "packages": packages, "script": script}
        return cls(**{**given, "training": training and TrainingJob(**training)})

    @property
    def local_count(self) -> int:
        return self.count // self.hosts

    @property
    def as_ranks(self) -> bool:
        """Whether pytest runs in several processes."""
        return bool(self.launch) and not self.script

    @property
    def processes(self) -> int:
        return self.hosts if self.launch == "processes" else self.count

    @property
    def scratch(self) -> str:
        return os.path.dirname(self.messages)


@dataclass(frozen=True)
class Indivisible:
    """A size that did not divide. Each field is set only where the error shows it."""

    size: int | None = None
    ways: int | None = None
    # Whose size it is: that of an array's axis, of an expression in the code, or of what `subject` names.
    axis: int | None = None
    expression: str = ""
    subject: str = ""
    # What splits it, such as a mesh axis.
    splitter: str = ""
    # The framework's own account, where there is no size and number of ways to give.
    account: str = ""
    # The devices did not fit a mesh, and the shape that was refused.
    about_mesh: bool = False
    shape: tuple[int, ...] = ()
    # The test only wants more devices than there are, which is no bug.
    too_few_devices: bool = False


@dataclass(frozen=True)
class Raised:
    """An exception."""

    type: str
    message: str
    # The project's frames, outermost first.
    frames: Locations = ()
    # Read from the variables of its frames.
    indivisible: Indivisible | None = None
    # Why it may come from the simulation of GPUs, if it may.
    needs_gpu: str | None = None


@dataclass(frozen=True)
class Backend:
    """The platform and the device count that a framework really had."""

    framework: str
    platform: str
    count: int


@dataclass(frozen=True)
class Value:
    """A summary of one array or number that a call returned."""

    shape: tuple[int, ...]
    # It is not floating point.
    exact: bool
    # The elements, or for a large array sums of them under fixed random signs.
    sample: tuple[float, ...]
    largest: float
    # A digest of the elements, whatever their order.
    contents: str
    # Where the leading axis holds one equal entry per device, that entry.
    entry: Value | None = None
    # Where it is in the result, as `params.dense.bias`.
    label: str = ""
    # Into how many shards it is cut: 1 if several devices each hold all of it, and 0 if only one has it.
    shards: int = 0


@dataclass(frozen=True)
class Draw:
    """Random numbers that every device drew from the same key."""

    place: Location
    size: int
    # The inputs, by number, of which one device's share has the shape of the draw.
    fits: frozenset[int]


@dataclass(frozen=True)
class CallInputs:
    """Digests of a call's arguments. They are None where the call cannot be compared."""

    digest: str | None = None
    # The same with per-device stacking undone.
    unstacked: str | None = None
    shapes: tuple[tuple[int, ...], ...] = ()
    # Like `Value.contents`, of each array and of a few together.
    contents: frozenset[str] = frozenset()
    # The norm of the largest float array.
    norm: float = 0.0
    # Of the arrays and numbers alone, without the whole numbers that its objects and closures hold.
    data: str | None = None
    # Of all but the values of the float arrays, and a few numbers that follow those values smoothly.
    form: str | None = None
    sketch: tuple[float, ...] = ()


@dataclass(frozen=True)
class Call:
    """One call of a project function, in a process that drives all devices."""

    function: str
    place: Location
    # The function is defined in the test's own file.
    in_test: bool
    # The index of the enclosing recorded call.
    parent: int | None
    inputs: CallInputs
    # A digest of its other inputs: random draws, globals, data from functions that take none.
    hidden: str
    # The sizes of the arrays that it filled for itself.
    created: frozenset[int]
    outputs: tuple[Value, ...]
    # The unit roundoff of the coarsest float type involved.
    epsilon: float
    ran: Locations
    shared: tuple[Draw, ...]
    # An optimizer such as Adam is involved, which scales even a gradient of pure noise up to a full step.
    adaptive: bool
    # It is told to drop a remainder.
    drops: bool
    # Of how many results `outputs` were chosen. Only of equally many are the same ones.
    results: int = 0


@dataclass(frozen=True)
class BadSplit:
    """A replay, for every rank, that did not hand out each position exactly once."""

    count: int
    length: int
    # The first few positions that no rank got, and how many there are.
    lost: tuple[int, ...]
    lost_total: int
    repeated: tuple[int, ...] = ()
    repeated_total: int = 0
    # None for a flat input.
    axis: int | None = None
    # The lengths of the packed sequences, if offsets were given.
    lengths: tuple[int, ...] = ()
    # The test itself used this length.
    recorded: bool = True
    # It is a last batch that one rank alone leaves out too, or a shuffle's remainder that the code works out.
    may_be_meant: bool = False
    # Each rank shuffles in an order of its own before it takes its share.
    is_shuffled: bool = False


@dataclass(frozen=True)
class BadResumption:
    """A rank's sampler or loader did not go on from the step after which its state was saved."""

    count: int
    rank: int
    saved_after: int
    # None if no step that was looked at has the data that it went on with.
    resumed_after: int | None


@dataclass(frozen=True)
class Replay:
    """A function that shares out an argument or loads a place in the data, called again at each count."""

    function: str
    place: Location
    argument: str
    counts: tuple[int, ...]
    # The project's lines that it ran, in order.
    lines: Locations
    bad_splits: tuple[BadSplit, ...]
    bad_resumptions: tuple[BadResumption, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Observations:
    """What the probe saw of one test, apart from how it ended."""

    # Why it did not run to its end, and for a skip the reason that the project gave.
    why: str = ""
    skip_reason: str = ""
    seconds: float = 0
    # The most updates of the weights that a script's process made.
    steps: int = 0
    # Of each framework whose devices the process had used by the end of the test.
    backends: tuple[Backend, ...] = ()
    # The project fixes both the CPU platform and a count, so no host has another.
    pinned: bool = False
    # It ran once, in a process that never learnt the count, and stands for every count.
    count_independent: bool = False
    # It asked for the devices or started another process, or a module or one of its fixtures did.
    count_was_asked: bool = False
    # The package of the framework that was shown simulated GPUs, if one was.
    simulated: str = ""
    # The largest of its parameters that may be a number of ranks, or 0.
    size_parameter: int = 0
    # Those that are the size of one kind of group, such as `tp_size`.
    group_parameters: tuple[tuple[str, int], ...] = ()
    # It looked for the variables that torchrun sets.
    wants_launcher: bool = False
    # Any ranks that it had were child processes.
    stayed_outside_groups: bool = False
    # It takes its rank from the name of xdist's worker.
    wants_workers: bool = False
    # In a lifted test, how many elements the first rank holds of the weights of the modules that it called.
    weights: int = 0
    # The first line of each project function that it called.
    ran: Locations = ()
    calls: tuple[Call, ...] = ()
    # What recording had to leave out, and why.
    unrecorded: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Outcome(Observations):
    """How pytest says that one test, or the loading of a file, ended."""

    status: Literal["passed", "failed", "skipped", "not-run"]
    raised: Raised | None = None
    # Calls were recorded, and a `Replayed` is to follow when all tests have run.
    replay_due: bool = False
    fixtures: tuple[str, ...] = ()


@dataclass(frozen=True)
class RankInput:
    """Digests of one array that a rank gave to a call. Both add up over the ranks."""

    # The whole array is the sum of the ranks' arrays, as of a DTensor's shards, each set among zeros.
    is_term: bool
    # Of the elements with their positions, and without.
    placed: int
    elements: int
    size: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class RankOutput:
    """One result of a call in a rank. Only the first rank sends values, except for a term."""

    digest: int
    is_term: bool
    value: Value | None
    # With the elements sorted.
    ordered: Value | None


@dataclass(frozen=True)
class Sketch:
    """An array's norm, and sums of its elements under fixed random signs, which differ as the arrays do."""

    sums: tuple[float, ...]
    norm: float


Sketches = dict[str, Sketch]


@dataclass(frozen=True)
class Weight:
    """The part of a parameter that one rank holds."""

    shape: tuple[int, ...]
    # For a DTensor, a digest of which elements these are.
    share: str = ""
    # The unit roundoff of its type.
    epsilon: float = 0


@dataclass(frozen=True, kw_only=True)
class Step:
    """One update of the weights, in one rank. Sketches are by the parameter's name."""

    # The project's lines that led to the backward pass, and to the forward pass; the line that clipped.
    frames: Locations
    forward: Locations = ()
    clip: Location | None = None
    # Which of the optimizers made it, and whether that one scales each element, as Adam does.
    optimizer: int = 0
    is_adaptive: bool = False
    rates: tuple[float, ...] = ()
    # The unit roundoff of the coarsest float type in its computation.
    epsilon: float
    losses: tuple[float, ...] = ()
    # The loss is a sum that nothing divides.
    is_summed: bool = False
    batches: int = 0
    passes: int = 0
    # A digest of what the models were given, and its number of elements.
    data: str = ""
    elements: int = 0
    # A digest of the batches that its loaders gave.
    loaded: str = ""
    # Each device had a batch of one.
    has_one_sample: bool = False
    before: Sketches
    # The gradient before clipping, if there was any, and as the optimizer got it.
    unclipped: Sketches = field(default_factory=dict)
    gradient: Sketches = field(default_factory=dict)
    after: Sketches
    # What `after` is when every device gets the first one's input and key.
    tiled: Sketches = field(default_factory=dict)
    # A digest of PyTorch's random state after it, in a resumed script.
    random: str = ""
    # The optimizer's state before it, in a resumed script.
    state: Sketches = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How one rank trains."""

    weights: dict[str, Weight]
    # The parameters that its first step used and did not train, such as a teacher's, as shape and digest.
    frozen: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)
    loader: str = ""
    # It has no dropout and no BatchNorm, or they are taken out.
    is_steady: bool = True
    # A wrapper or a named axis says that its weights are replicas.
    is_replicated: bool = False
    # The ranks that are meant to have other data, if that does not follow from their holding equal weights.
    peers: tuple[int, ...] | None = None
    # A metric sets its learning rate, as with `ReduceLROnPlateau`.
    follows_a_metric: bool = False
    # Test code chose its data.
    has_test_data: bool = False
    # As `TrainingJob.is_unequal`.
    is_unequal: bool = False
    # The sizes of the square matrices that it computed, such as the scores of all pairs of samples.
    squares: frozenset[int] = frozenset()
    # Why one device cannot repeat it, or has stopped repeating it.
    why: str = ""
    # The sizes of the random arrays that each device draws. With any, only `tiled` can be compared.
    draws: frozenset[int] = frozenset()
    # The first learning rates that are compiled into its step, by the line that gives them.
    rates: dict[str, tuple[float, ...]] = field(default_factory=dict)
    # The number of batches in an update, if Optax accumulates them. That is compiled in too.
    accumulated: int = 1
    # Of one device that repeats several: how many pieces it joined into a batch, and how many times its own
    # batch that made; and whether it had to guess how the pieces or the shards of a weight fit together.
    joined: int = 1
    growth: float = 1
    has_guessed: bool = False
    # The ranks' loss takes Python numbers that change from step to step, and one device has other ones.
    has_other_fractions: bool = False


# Why NCCL would hold up a call where gloo would not: it is the first between two ranks, it has others of its
# rank queued behind it, its other end has another size, its batch is its group's first call, or another
# group has its group's name.
Held = Literal["", "first", "queue", "size", "batch", "name"]


@dataclass(frozen=True)
class Collective:
    """A collective that a rank has entered."""

    op: str
    frames: Locations
    # What all ranks must agree on: the tensors' numbers of elements and their type, the root, the reduction.
    sizes: tuple[int, ...] = ()
    dtype: str = ""
    root: int | None = None
    reduction: str = ""
    # Its group has so short a timeout that the test may be waiting for that.
    times_out: bool = False
    held: Held = ""
    # Tells its group from the others of its world.
    group: str = ""


class Activity(str, Enum):
    RUNNING = "running"
    WAITING = "waiting"
    LEFT = "left"
    RAISED = "raised"
    # gloo raised in a collective that a peer never entered, where NCCL would go on waiting.
    STRANDED = "stranded"
    # gloo raised for a peer's sake, and for no fault of the collectives.
    CUT_OFF = "cut-off"


class Capability(str, Enum):
    """What an adapter must be able to do for a pass to mean something."""

    COUNT = "count"
    COUNT_QUERIES = "count-queries"
    RANKS = "ranks"
    VALUES = "values"


class Message:
    """Each subclass is sent as one line: its name, a space, and its fields as JSON."""


@dataclass(frozen=True)
class Loading(Message):
    path: str


@dataclass(frozen=True)
class FileEnded(Message):
    """A test file failed to load, or was skipped whole."""

    path: str
    outcome: Outcome


@dataclass(frozen=True)
class Collected(Message):
    # The selected tests, and the others in the same files.
    tests: dict[str, Location]
    unselected: dict[str, Location]
    # The files that hold any test.
    files: frozenset[str]


@dataclass(frozen=True)
class Started(Message):
    test: str
    pinned: bool


@dataclass(frozen=True)
class Finished(Message):
    test: str
    outcome: Outcome


@dataclass(frozen=True)
class Replayed(Message):
    # Empty from a rank, which does not know its test.
    test: str
    replays: tuple[Replay, ...] = ()
    unrecorded: tuple[str, ...] = ()


@dataclass(frozen=True)
class Capabilities(Message):
    """A framework has been imported, and its adapter can do all but `lacking` in this version."""

    framework: str
    version: str
    lacking: frozenset[Capability] = frozenset()
    # The private symbols that were not found, and the checks of the self-test that failed.
    causes: tuple[str, ...] = ()
    self_tested: bool = False

    def joined(self, other: Capabilities | None) -> Capabilities:
        """Adds what another process of the same environment lacks."""
        lacking, causes = (other.lacking, other.causes) if other else (frozenset(), ())
        return replace(
            self, lacking=self.lacking | lacking, causes=tuple(dict.fromkeys(self.causes + causes))
        )


@dataclass(frozen=True)
class PreloadStale(Message):
    """The frameworks were imported ahead under other variables than the project sets: these."""

    settings: dict[str, str | None]

    def __post_init__(self) -> None:
        if any(not name.isidentifier() or "\0" in (value or "") for name, value in self.settings.items()):
            raise ValueError("no environment can hold these")


@dataclass(frozen=True)
class ForkServerReady(Message):
    """The process has collected its tests without learning the count, and waits to be forked for each."""


@dataclass(frozen=True)
class CountLearnt(Message):
    """The process has learnt the count, so its later results hold for that count alone."""


@dataclass(frozen=True)
class FixtureReady(Message):
    """A fixture that later tests may share has been set up."""

    name: str


@dataclass(frozen=True)
class Stepped(Message):
    """A script has updated its weights once more."""


@dataclass(frozen=True)
class ScriptCall(Message):
    """A script has called a compiled function."""

    call: Call


@dataclass(frozen=True)
class Printed(Message):
    """A script has printed a number after this word."""

    label: str
    value: float
    # What its last digit stands for, or 0 for a whole number.
    unit: float
    place: Location
    # The state of the frameworks' own random generators by then.
    random: str = ""


@dataclass(frozen=True)
class Trained(Message):
    """A rank has updated its weights. One device that repeats several ranks sends one for each."""

    # The same for all updates of one process in one world.
    trainer: str
    rank: int
    size: int
    # Only for the first few.
    step: Step | None = None
    setup: Setup | None = None
    # The first optimizer's learning rate.
    rate: float | None = None
    # If it has begun another pass over its loader: a digest of the first batch, and the line that began it.
    epoch: tuple[str, Location] | None = None
    # In a script, a digest of each of its samples; and whether those of later updates are left out.
    samples: tuple[int, ...] = ()
    is_last_told: bool = False


@dataclass(frozen=True)
class SizeOverruled(Message):
    """A test's group or mesh has been made larger than the project's own code asked for."""


@dataclass(frozen=True)
class HostAsked(Message):
    """A rank that the test started has looked for its host or its place there."""


@dataclass(frozen=True)
class Noticed:
    """Something that these lines of the project's do, to the file or array of this name."""

    frames: Locations
    name: str


@dataclass(frozen=True)
class FileOverwritten(Noticed, Message):
    """A second rank writes the file of this name."""


@dataclass(frozen=True)
class WrapperSaved(Noticed, Message):
    """`torch.save` is given the weights of a wrapper such as DDP. The name is their first key."""


@dataclass(frozen=True)
class CopiesDiffer(Noticed, Message):
    """Hosts give other values for the same part of a global array. The name is its type and shape."""

    digests: frozenset[str]


@dataclass(frozen=True)
class RepeatEnded(Message):
    """One device has repeated the steps of several, and its process ends the test or script."""


@dataclass(frozen=True)
class PhaseEnded(Message):
    """A script has saved a checkpoint, or resumed from it on as many devices. Another command follows."""


@dataclass(frozen=True)
class Paused(Message):
    """The process waits between two tests, as it was asked to."""


@dataclass(frozen=True)
class GpuNeeded(Message):
    why: str
    # The test goes on. Only a pass is in doubt.
    if_passed: bool = False


# Why a rank that has tried to choose a device has none: it did so in another thread, or through
# CUDA_VISIBLE_DEVICES after the driver had read that.
Unset = Literal["", "thread", "driver"]


@dataclass(frozen=True)
class WrongDevice(Message):
    """A rank works on a device that is not its own."""

    # With no device set it asked for the current one, named none, or sent objects; or it took its global
    # rank for an index; or it gave NCCL tensors on another rank's device.
    how: Literal["current", "bare", "objects", "global-rank", "shared"]
    frames: Locations
    collective: str = ""
    device: int = 0
    why: Unset = ""


@dataclass(frozen=True)
class DeviceUsed(Message):
    """A rank has given NCCL a tensor on this device."""

    world: str
    rank: int | None
    device: int
    frames: Locations


@dataclass(frozen=True)
class RankState(Message):
    pid: int
    # None for a process that raised before it began to join.
    rank: int | None
    size: int
    # Empty until the ranks have met.
    world: str
    nccl: bool
    activity: Activity
    # The one that it waits in, or else the last.
    collective: Collective | None
    raised: Raised | None = None

    def __post_init__(self) -> None:
        if not 0 < self.pid < 2**31:
            raise ValueError("no process has this id")


@dataclass(frozen=True)
class Reached(Message):
    """A watched point has run."""

    point: Point
    # The size of the process group that it ran in, or 0.
    ranks: int
    # The largest count among its variables, such as an argument `world_size`, or 0.
    given: int
    pid: int = 0
    # The mesh axes that the statement names or, if it names none, all in its reach; with their sizes.
    axes: tuple[tuple[str, int], ...] = ()
    # If the only process groups that the statement names have one rank each, the variable of the first.
    lone_group: str = ""

    @property
    def axis_names(self) -> list[str]:
        """Only plain words, as they become part of a topology's name, and so of a folder's."""
        return [name for name, _ in self.axes if name.isidentifier() and len(name) <= 40]


@dataclass(frozen=True)
class RankRan(Message):
    """A rank has called the function that starts here."""

    place: Location


@dataclass(frozen=True)
class RankCall(Message):
    """One rank's part in a call of a project function, or in a model's backward pass."""

    pid: int
    function: str
    place: Location
    # Which of the function's calls it is, and the calls around it, innermost first.
    number: int
    within: tuple[tuple[str, int], ...]
    # The function of the test that led to it.
    tester: Location | None
    # The outputs are a model's gradients, and the place is that of `backward`.
    is_gradient: bool
    # A digest of the inputs that are no arrays, and of random states. None if it cannot be compared.
    settings: str | None
    inputs: tuple[RankInput, ...]
    # A digest of what it gave to sums and gatherings.
    given: str
    # The samples that went into models: a digest that adds up over the ranks, and the number of elements.
    fed: tuple[int, int]
    # A backward pass followed.
    trains: bool
    outputs: tuple[RankOutput, ...]
    epsilon: float
    norm: float
    adaptive: bool
    ran: Locations
    gathers: bool = False
    # It is told how much each rank takes, so more ranks may cover more of the data.
    has_quota: bool = False


# A module, another file or a folder of the project; a path outside it; a process that has begun to run the
# project's code; a command that was started; a path that was only asked about; a program or a server whose
# inputs the probe cannot see.
DependencyKind = Literal["code", "file", "folder", "outside", "process", "command", "status", "unseen"]


@dataclass(frozen=True)
class DependsOn(Message):
    """Something that the results of this process depend on, for the cache."""

    kind: DependencyKind
    name: str


@dataclass(frozen=True)
class ProcessEnded(Message):
    process: str
    # By file, the first lines of the functions that ran. None if any may have.
    ran: dict[str, frozenset[int]] | None
    packages: frozenset[str]
