"""Measures how far two sets of arrays are apart, from their sketches."""

import math
import statistics
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from bot.probe.protocol import Sketch

Key = TypeVar("Key", bound=Hashable)
# An array that is far smaller than the rest may hold nothing but their rounding errors.
_SMALLEST_SHARE = 0.01


def size(sums: tuple[float, ...]) -> float:
    return math.sqrt(statistics.fmean(each * each for each in sums)) if sums else 0.0


def minus(a: Sketch, b: Sketch, factor: float = 1) -> Sketch:
    """Gives the sketch of `a - factor * b`. Its norm is an estimate."""
    sums = tuple(x - factor * y for x, y in zip(a.sums, b.sums, strict=False))
    return Sketch(sums, size(sums))


def distance(a: Sketch, b: Sketch, factor: float = 1) -> float:
    if math.isfinite(a.norm + b.norm):
        return minus(a, b, factor).norm
    return 0.0 if math.isfinite(a.norm) == math.isfinite(b.norm) else math.inf


@dataclass(frozen=True)
class Gap(Generic[Key]):
    # By array, the distance as a share of the second one's norm.
    shares: dict[Key, float]

    @classmethod
    def between(
        cls,
        first: Mapping[Key, Sketch],
        second: Mapping[Key, Sketch],
        factor: float = 1,
        slack: Mapping[Key, float] | None = None,
    ) -> "Gap[Key]":
        """`slack` gives, by array, the distance that rounding alone may make."""
        norms = [each.norm for each in second.values() if math.isfinite(each.norm)]
        least, shares = _SMALLEST_SHARE * max(norms, default=0), {}
        for key in (each for each in second if each in first):
            apart = max(0.0, distance(first[key], second[key], factor) - (slack or {}).get(key, 0))
            scale = factor * max(least, second[key].norm) or first[key].norm
            shares[key] = apart / scale if 0 < apart < math.inf and scale else apart
        return cls(shares)

    @property
    def largest(self) -> float:
        return max(self.shares.values(), default=0.0)

    @property
    def median(self) -> float:
        return statistics.median(self.shares.values()) if self.shares else 0.0

    def above(self, tolerance: float) -> list[Key]:
        return [key for key, share in self.shares.items() if share > tolerance]


def common_factor(
    first: Mapping[Key, Sketch], second: Mapping[Key, Sketch], tolerance: float
) -> float | None:
    """Gives the number that the second arrays must be multiplied by to be the first, if there is one."""
    both = [key for key in second if key in first]
    top, bottom = (math.hypot(*(each[key].norm for key in both)) for each in (first, second))
    if not 0 < top * bottom < math.inf:
        return None
    factor = top / bottom
    return factor if Gap.between(first, second, factor).largest <= tolerance < abs(factor - 1) else None
