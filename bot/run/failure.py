"""How a test failed, as data. `bot.render.failures` puts it into words."""

import re
from dataclasses import dataclass, replace
from enum import Enum

from bot.model import Kind
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.names import is_count
from bot.probe.protocol import Indivisible, Locations, Raised, RankState, WrongDevice
from bot.probe.size_errors import COMMON

_REFUSAL = re.compile(
    r"divisible|multiple of|evenly|uneven shard|equal division|(not|must|to) divide\b", re.IGNORECASE
)
_TIME_LIMIT = re.compile(r"timed? ?out|hanged", re.IGNORECASE)


class FailureKind(Enum):
    """The value names a failure that is no exception."""

    RAISED = ""
    DEADLOCK = "Hang"
    WRONG_DEVICE = "WrongDevice"
    TIMEOUT = "Timeout"
    CRASH = "Crash"
    # A command on devices of its own did not end. Nothing is known of its ranks.
    STALLED = "Stalled"


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    # The exception's type and message, or else how the process ended.
    type: str = ""
    message: str = ""
    # The project's frames, outermost first.
    frames: Locations = ()
    # An exception or a deadlock may come from a size that does not divide.
    indivisible: Indivisible | None = None
    wrong_device: WrongDevice | None = None
    # What each rank was doing, where some were left waiting.
    ranks: tuple[RankState, ...] = ()
    # Why it may come from the simulation of GPUs, if it may.
    needs_gpu: str | None = None
    # The end of a command's output.
    log: str = ""

    @classmethod
    def of(cls, raised: Raised, count: int) -> "Failure":
        sizes = _indivisible(raised, count)
        return cls(
            FailureKind.RAISED, raised.type, raised.message, raised.frames, sizes, needs_gpu=raised.needs_gpu
        )

    @property
    def name(self) -> str:
        """What stays the same when lines move: the exception's type, or a word for the kind."""
        return self.type or self.kind.value

    @property
    def finding_kind(self) -> Kind:
        if self.kind is FailureKind.WRONG_DEVICE:
            return Kind.DEVICE_BINDING
        if self.indivisible:
            return Kind.INDIVISIBLE
        return Kind.HANG if self.takes_ranks or self.kind is FailureKind.STALLED else Kind.FAILS_AT_SCALE

    @property
    def is_of_ranks(self) -> bool:
        """Whether it is what ranks did together, and no error of one of them."""
        return self.kind in (FailureKind.DEADLOCK, FailureKind.WRONG_DEVICE)

    @property
    def takes_ranks(self) -> bool:
        """Whether it takes several ranks to show, also where one raised and left the others waiting."""
        return self.is_of_ranks or (self.kind is FailureKind.RAISED and bool(self.ranks))

    @property
    def is_time_limit(self) -> bool:
        """Whether it is ours, or reads like that of a test's harness."""
        return self.kind is FailureKind.TIMEOUT or bool(_TIME_LIMIT.search(self.summary))

    @property
    def wants_more_devices(self) -> bool:
        return bool(self.indivisible and self.indivisible.too_few_devices)

    @property
    def summary(self) -> str:
        """The exception's type and the start of its own message."""
        lines = " ".join(line.strip() for line in self.message.splitlines()[:3] if line.strip())
        # pytest goes on to explain each part of a failed `assert`.
        lines = lines.partition(" +  where ")[0]
        return f"{self.name}: {lines[:300]}".strip(": ")


def _indivisible(raised: Raised, count: int) -> Indivisible | None:
    """Reads the ways in which frameworks, libraries and projects say that a size does not divide."""
    if found := raised.indivisible:
        # `world_size % tensor_parallel` only asks for more ranks.
        is_world = found.size == count and is_count(found.expression)
        return replace(found, too_few_devices=True) if is_world and (found.ways or 0) > count else found
    for pattern, read in (*(error for each in FRAMEWORKS.values() for error in each.size_errors), *COMMON):
        if match := re.search(pattern, raised.message):
            return read(match, count)
    # A test's own assertion may quote any word.
    said = raised.message.partition("\n")[0]
    return Indivisible() if not said.startswith("assert ") and _REFUSAL.search(said) else None


def at_last(frames: Locations) -> str:
    return f" at {frames[-1]}" if frames else ""
