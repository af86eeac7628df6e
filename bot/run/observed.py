"""What the probe saw of the project's functions while a test ran."""

from bot.model import Frozen, Location


class Value(Frozen):
    """One array or number that a call returned."""

    # Where it is in the result.
    label: str = ""
    shape: tuple[int, ...]
    # Not floating point.
    exact: bool
    # The elements, or for a large array sums of them under fixed random signs.
    sample: tuple[float, ...]
    largest: float
    # A digest of the elements, whatever their order.
    contents: str
    # Where the leading axis holds one equal entry per device, that entry.
    entry: "Value | None" = None


class Draw(Frozen):
    """Random numbers that every device drew from the same key."""

    place: Location
    size: int
    # The inputs, by number, of which one device's share has the shape of the draw.
    fits: frozenset[int]


class Held(Frozen):
    """Digests of one input over all ranks."""

    # Of the array, if all ranks have the same one or it is a DTensor.
    whole: str | None
    # Of all ranks' elements, whatever their order.
    together: str


class Joint(Frozen):
    """A call that every rank of a world made."""

    size: int
    # Which of the test's worlds, which of the function's calls, and the calls around it.
    world: int
    number: int
    within: tuple[tuple[str, int], ...]
    # The function of the test that led to it.
    tester: Location | None
    # The results are a model's gradients, and the place is that of `backward`.
    is_gradient: bool
    inputs: tuple[Held, ...]
    # The samples that went into models, and whether a backward pass followed.
    fed: Held
    fed_size: int
    trains: bool
    # The ranks gave different values to a sum or a gathering.
    combines: bool
    # None where the ranks have different ones. `ordered` has the elements sorted.
    results: tuple[Value | None, ...]
    ordered: tuple[Value | None, ...]


class Call(Frozen):
    function: str
    place: Location
    # The function is defined in the test's own file.
    in_test: bool
    # The index of the enclosing recorded call.
    parent: int | None
    # Digests of the inputs: as they are, and with per-device stacking undone. None if not comparable.
    inputs: str | None
    unstacked: str | None
    # A digest of the call's other inputs: random draws, globals, data from functions that take none.
    hidden: str
    # The sizes of the arrays that the call filled for itself.
    created: frozenset[int]
    shapes: tuple[tuple[int, ...], ...]
    # Like `Value.contents`, of each input.
    contents: frozenset[str]
    outputs: tuple[Value, ...]
    # The unit roundoff of the coarsest float type involved, and the norm of the largest float input.
    epsilon: float
    norm: float
    ran: tuple[Location, ...]
    shared: tuple[Draw, ...]
    # An optimizer such as Adam is involved, which scales even a gradient of pure noise up to a full step.
    adaptive: bool
    # The call is told to drop a remainder.
    drops: bool
    joint: Joint | None = None


class Trial(Frozen):
    """One replay, for every rank, that did not hand out each position exactly once."""

    count: int
    length: int
    # None for a flat input.
    axis: int | None
    # The lengths of the packed sequences, if offsets were given.
    lengths: tuple[int, ...]
    # Whether this length is the one that the test used.
    recorded: bool
    lost: tuple[int, ...]
    lost_total: int
    repeated: tuple[int, ...]
    repeated_total: int


class Replay(Frozen):
    function: str
    place: Location
    argument: str
    counts: tuple[int, ...]
    # The project's lines that the replay ran, in order.
    lines: tuple[Location, ...]
    trials: tuple[Trial, ...]
