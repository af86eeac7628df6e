"""One test's evidence for one cause. Symptoms are confirmed one by one, then grouped into findings."""

from dataclasses import dataclass
from enum import Enum, auto

from bot.model import Fix, Kind, Location


class Sign(Enum):
    FAILURE = auto()  # the test fails
    DIFFERENCE = auto()  # a value changes with the count
    LOSS = auto()  # a replay hands out a position to no rank, or to several


@dataclass(frozen=True)
class Symptom:
    sign: Sign
    kind: Kind
    test: str
    location: Location
    # The exception's type or the function's name: what stays the same when lines move.
    name: str
    detail: str
    failing: tuple[int, ...]
    passing: tuple[int, ...]
    # The count that the others are compared with.
    baseline: int
    # The project's lines that are involved: the traceback, or the functions that ran.
    trail: tuple[Location, ...] = ()
    traceback: str = ""
    # The size that did not divide.
    size: int | None = None
    # The count that `detail` speaks of, where that is not the first failing one.
    example: int | None = None
    pinned: bool = False
    introduced: bool | None = None
    fix: Fix | None = None
    # The lines that an edit has shown to be the cause.
    causes: frozenset[Location] = frozenset()

    @property
    def is_note(self) -> bool:
        return self.introduced is False or self.pinned
