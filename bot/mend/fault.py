"""What the kinds of edit are told about a finding."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from bot.mend.code import Code
from bot.model import Kind, Location
from bot.probe.job import is_test_code

_AXIS = re.compile(r"\baxis (\d+) has size")


class Framework(Enum):
    JAX = auto()
    TORCH = auto()


@dataclass(frozen=True)
class Fault:
    kind: Kind
    location: Location
    code: Code
    # The counts of the review.
    counts: tuple[int, ...]
    framework: Framework | None = None
    # The size that did not divide.
    size: int | None = None
    # The exception's type, and what was said of it.
    error: str = ""
    detail: str = ""
    trail: tuple[Location, ...] = ()
    # Empty for a suspicion.
    failing: tuple[int, ...] = ()
    passing: tuple[int, ...] = ()
    # Where the test is defined.
    test: Location | None = None
    # The lines that rules point at, and those that the change touched: None stands for a whole file.
    suspected: frozenset[Location] = frozenset()
    changed: Mapping[str, Collection[int] | None] = field(default_factory=dict)
    # The library is meant to take any size, so no size is the cause.
    takes_any_size: bool = False

    @property
    def axis(self) -> int | None:
        """The one that did not divide."""
        return int(found[1]) if (found := _AXIS.search(self.detail)) else None

    def in_test(self, path: str) -> bool:
        return is_test_code(path) or (self.test is not None and path == self.test.path)

    def bonus(self, place: Location) -> float:
        """How much the rules and the diff speak for a line."""
        lines = self.changed.get(place.path, ())
        return 5 * (place in self.suspected) + 0.5 * (lines is None or place.line in lines)
