"""Whether two calls, made at different counts, had the same inputs and gave the same result."""

import math
from dataclasses import dataclass

from bot.sweep.observed import Call, Value

# Correct float32 gradients drift by about 5e-7 of the largest element, and long chains of steps by more.
MIN_TOLERANCE = 1e-4
# For half precision the tolerance is this many roundoffs.
ROUNDOFFS = 8
# A sum that cancels keeps the rounding error of its terms, however small the result.
CANCELLATION_ROUNDOFFS = 4


@dataclass(frozen=True)
class Difference:
    text: str
    cut_off: bool = False


def compare(before: Call, after: Call, counts: tuple[int, int]) -> list[Difference] | None:
    """None if the calls cannot be compared, and nothing if they agree."""
    same_form = before.inputs is not None and before.inputs == after.inputs
    if not same_form and (before.unstacked is None or before.unstacked != after.unstacked):
        return None
    if before.hidden != after.hidden or len(before.outputs) != len(after.outputs) or not before.outputs:
        return None
    # Data that grows with the count is another input, wherever it is made.
    if any(size * counts[1] / counts[0] in after.created - before.created for size in before.created):
        return None
    pairs = [_aligned(a, b, same_form) for a, b in zip(before.outputs, after.outputs, strict=True)]
    if not all(pairs):
        cuts = (_cut(a, b, after, counts[1]) for a, b in zip(before.outputs, after.outputs, strict=True))
        return ([cut for cut in cuts if cut] or None) if same_form else None
    epsilon = max(before.epsilon, after.epsilon)
    found = (_difference(*pair, epsilon, before.norm, counts) for pair in pairs if pair)
    return [difference for difference in found if difference]


def _aligned(a: Value, b: Value, same_form: bool) -> tuple[Value, Value] | None:
    if same_form and a.shape == b.shape:
        return a, b
    return (a.entry, b.entry) if a.entry and b.entry and a.entry.shape == b.entry.shape else None


def _cut(a: Value, b: Value, call: Call, count: int) -> Difference | None:
    """The result held all of an input, and now holds only the part that divides."""
    for shape in call.shapes if not call.drops else ():
        for axis, length in enumerate(shape if math.prod(shape) == math.prod(a.shape) else ()):
            kept = length // count * count
            if 0 < kept < length and math.prod(b.shape) * length == math.prod(shape) * kept:
                return Difference(
                    f"keeps {kept} of the {length} entries on axis {axis} of its input", cut_off=True
                )
    return None


def _difference(
    a: Value, b: Value, epsilon: float, norm: float, counts: tuple[int, int]
) -> Difference | None:
    # The same elements in another order are a layout, which may depend on the count.
    if a.contents == b.contents or len(a.sample) != len(b.sample):
        return None
    tolerance = max(MIN_TOLERANCE, ROUNDOFFS * epsilon)
    if a.exact and tolerance > MIN_TOLERANCE:
        return None  # an argmax over half precision flips on drift
    pairs = list(zip(a.sample, b.sample, strict=True))
    if any(math.isfinite(x) != math.isfinite(y) for x, y in pairs):
        return Difference("differs in which elements are NaN or infinite")
    pairs = [(x, y) for x, y in pairs if math.isfinite(x)]
    scale = max((max(abs(x), abs(y)) for x, y in pairs), default=0)
    gap, old, new = max(((abs(x - y), x, y) for x, y in pairs), default=(0, 0, 0))
    if gap <= (0 if a.exact else tolerance * scale):
        return None
    factor = _count_factor(pairs, tolerance * scale, counts)
    noise = 0 if a.exact else CANCELLATION_ROUNDOFFS * epsilon * norm
    # Noise is not proportional across many elements, but one element can be by chance.
    if gap <= noise and not (factor and len({x for x, _ in pairs}) > 2):
        return None
    if len(pairs) == 1:
        return Difference(f"is {new:.6g} instead of {old:.6g}" + (f", {factor}" if factor else ""))
    if factor:
        return Difference(f"is {factor} (largest element {b.largest:.6g} instead of {a.largest:.6g})")
    if len(a.sample) < math.prod(a.shape):
        return Difference(f"differs by about {gap / scale:.2%} of its magnitude")
    return Difference(f"differs by up to {gap:.3g}, {gap / scale:.2%} of its largest element")


def _count_factor(pairs: list[tuple[float, float]], slack: float, counts: tuple[int, int]) -> str:
    ratio = counts[1] / counts[0]
    if all(abs(x * ratio - y) <= slack for x, y in pairs):
        return f"{ratio:g} times as large"
    if all(abs(x / ratio - y) <= slack for x, y in pairs):
        return f"{ratio:g} times as small"
    return ""
