"""What the kinds of edit are told about a finding."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from bot.mend.code import Code
from bot.model import Kind, Location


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

    def bonus(self, place: Location) -> float:
        """How much the rules and the diff speak for a line."""
        lines = self.changed.get(place.path, ())
        return 5 * (place in self.suspected) + 0.5 * (lines is None or place.line in lines)
