"""Compares the inputs and results of two calls that were made at different counts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from bot.model import Kind
from bot.probe.names import is_per_device
from bot.probe.protocol import Call, CallInputs, Value

# Correct float32 gradients drift by about 5e-7 of the largest element, and long chains of steps by more.
MIN_TOLERANCE = 1e-4
# For half precision the tolerance is this many roundoffs.
ROUNDOFFS = 8
# A sum that cancels keeps the rounding error of its terms, however small the result.
CANCELLATION_ROUNDOFFS = 4
# Inputs that several devices have summed differ by less, as a share of an array's norm.
INPUT_ROUNDING, INPUT_ROUNDOFFS = 1e-5, 20
# From such inputs a result must differ by this much.
LEAST_AFTER_ROUNDING = 1e-3


@dataclass(frozen=True)
class ValueDifference:
    text: str
    kind: Kind = Kind.MISMATCH
    # It is the old value times, or over, the ratio of the counts.
    proportional: bool = False
    # The gap as a share of the largest element, if rounding could have grown into it; else infinite.
    size: float = math.inf


def compare(before: Call, after: Call, counts: tuple[int, int]) -> list[ValueDifference] | None:
    """Gives None if the calls cannot be compared, and nothing if they agree."""
    old, new = before.inputs, after.inputs
    same_form = old.digest is not None and old.digest == new.digest
    if same_form or (old.unstacked is not None and old.unstacked == new.unstacked):
        return _compare_results(before, after, counts, same_form, old.norm)
    if not _differ_by_rounding(old, new):
        return None
    found = _compare_results(before, after, counts, True, old.norm * INPUT_ROUNDOFFS)
    # Rounding may also break a tie, and so change an index, an order or what is NaN.
    clear = [each for each in found or () if each.proportional or LEAST_AFTER_ROUNDING < each.size < math.inf]
    return clear or (None if found else found)


def _differ_by_rounding(old: CallInputs, new: CallInputs) -> bool:
    is_alike = old.form is not None and old.form == new.form and len(old.sketch) == len(new.sketch)
    return is_alike and math.dist(old.sketch, new.sketch) < INPUT_ROUNDING


def _compare_results(
    before: Call, after: Call, counts: tuple[int, int], same_form: bool, norm: float
) -> list[ValueDifference] | None:
    """`norm` is that of the terms whose rounding errors a result may keep."""
    new = after.inputs
    if before.results == after.results and len(before.outputs) == len(after.outputs):
        outputs = list(zip(before.outputs, after.outputs, strict=True))
    else:
        places = shared_places(before.outputs, after.outputs) if counts[0] == counts[1] else ()
        outputs = [(before.outputs[a], after.outputs[b]) for a, b in places]
    if before.hidden != after.hidden or not outputs:
        return None
    # Data that grows with the count is another input, wherever it is made.
    if any(size * counts[1] / counts[0] in after.created - before.created for size in before.created):
        return None
    # A result with one entry per device is local by design, and leaves the others to be compared.
    common = [
        (a, b) for a, b in outputs if not (_is_local(a, b, counts) or _counts_a_share(a, after.function))
    ]
    if not same_form:
        # Of stacked inputs, only a result that is stacked too is known to stand for all devices.
        common = [(a, b) for a, b in common if a.shape != b.shape]
    pairs = [_aligned(a, b, same_form) for a, b in common]
    shapes = new.shapes if same_form and not after.drops else ()
    if cuts := [tail for a, b in outputs if (tail := cut(a, b, shapes, counts[1]))]:
        return cuts
    if not pairs or not all(pairs):
        return None
    epsilon, found = max(before.epsilon, after.epsilon), []
    for (named, _), pair in zip(common, pairs, strict=True):
        # An input in another order is a layout, which may depend on the count. The order of results may not.
        moved = pair and pair[0].contents == pair[1].contents and pair[1].contents in new.contents
        if pair and not moved and (differs := difference(*pair, epsilon, norm, counts)):
            found.append(replace(differs, text=part_named(named) * (len(outputs) > 1) + differs.text))
    return unless_noise(found, sum(not a.exact for a, _ in common), after.adaptive)


def shared_places(old: Sequence[Value | None], new: Sequence[Value | None]) -> list[tuple[int, int]]:
    """Pairs two commits' results by their labels, as a change often has a function return something more."""
    places = {each.label: at for at, each in enumerate(new) if each}
    # What it returned may now be the first item of a tuple.
    for prefix in ("", "0."):
        labels = ((at, f"{prefix}{each.label}".removesuffix(".")) for at, each in enumerate(old) if each)
        if found := [(at, places[label]) for at, label in labels if label in places]:
            return found
    return []


def part_named(value: Value) -> str:
    label = value.label
    return f"has an item {label} that " if label.isdigit() else f"has a `{label}` that " * bool(label)


def unless_noise(found: list[ValueDifference], floats: int, adaptive: bool) -> list[ValueDifference]:
    """Drops differences in a few outputs under Adam, which turns rounding noise into full steps."""
    found = sorted(found, key=lambda each: (not each.proportional, math.isfinite(each.size)))
    is_noise = adaptive and found and math.isfinite(found[0].size) and 2 * len(found) <= floats
    return [] if is_noise else found


def _is_local(a: Value, b: Value, counts: tuple[int, int]) -> bool:
    if (a.shape[:1], b.shape[:1]) != ((counts[0],), (counts[1],)) or a.shape == b.shape:
        return False
    if not a.entry or not b.entry:
        return True
    # Equal on all devices without being reduced, as the number of local rows is.
    return len(b.entry.sample) == 1 and math.isclose(sum(a.sample), sum(b.sample), rel_tol=MIN_TOLERANCE)


def _counts_a_share(value: Value, function: str) -> bool:
    """Whether it is a whole number that is named for one device, such as `bytes_per_device`."""
    return value.exact and not value.shape and is_per_device(value.label or function.rpartition(".")[2])


def _aligned(a: Value, b: Value, same_form: bool) -> tuple[Value, Value] | None:
    if same_form and a.shape == b.shape:
        return a, b
    return (a.entry, b.entry) if a.entry and b.entry and a.entry.shape == b.entry.shape else None


def cut(a: Value, b: Value, inputs: Iterable[tuple[int, ...]], count: int) -> ValueDifference | None:
    """Recognises a result that held all of an input, and now holds only the part that divides."""
    for shape in inputs:
        for axis, length in enumerate(shape if math.prod(shape) == math.prod(a.shape) else ()):
            kept = length // count * count
            if 0 < kept < length and math.prod(b.shape) * length == math.prod(shape) * kept:
                return ValueDifference(
                    f"keeps {kept} of the {length} entries on axis {axis} of its input", Kind.DROPPED_TOKENS
                )
    return None


def difference(
    a: Value, b: Value, epsilon: float, norm: float, counts: tuple[int, int]
) -> ValueDifference | None:
    if len(a.sample) != len(b.sample):
        return None
    tolerance = max(MIN_TOLERANCE, ROUNDOFFS * epsilon)
    if a.exact and tolerance > MIN_TOLERANCE:
        return None  # an argmax over half precision flips on drift
    pairs = list(zip(a.sample, b.sample, strict=True))
    if any(str(x) != str(y) for x, y in pairs if not (math.isfinite(x) and math.isfinite(y))):
        return ValueDifference("differs in which elements are NaN or infinite")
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
    if a.contents == b.contents:
        return ValueDifference("holds the same values in another order")
    if len(pairs) == 1:
        return ValueDifference(
            f"is {new:.6g} instead of {old:.6g}" + (f", {factor}" if factor else ""),
            proportional=bool(factor),
            size=math.inf if factor else gap / scale,
        )
    if factor:
        return ValueDifference(
            f"is {factor} (largest element {b.largest:.6g} instead of {a.largest:.6g})", proportional=True
        )
    if len(a.sample) < math.prod(a.shape):
        return ValueDifference(f"differs by about {gap / scale:.2%} of its magnitude", size=gap / scale)
    return ValueDifference(
        f"differs by up to {gap:.3g}, {gap / scale:.2%} of its largest element", size=gap / scale
    )


def largest_gap(before: Iterable[Value | None], after: Iterable[Value | None]) -> float:
    """Gives the most by which two lists of results differ, as a share of an array's largest element."""
    gaps = [0.0]
    for a, b in ((a, b) for a, b in zip(before, after, strict=False) if a and b and a.shape == b.shape):
        pairs = [(x, y) for x, y in zip(a.sample, b.sample, strict=False) if math.isfinite(x - y)]
        if scale := max((max(abs(x), abs(y)) for x, y in pairs), default=0):
            gaps.append(max(abs(x - y) for x, y in pairs) / scale)
    return max(gaps)


def _count_factor(pairs: list[tuple[float, float]], slack: float, counts: tuple[int, int]) -> str:
    ratio = counts[1] / counts[0]
    if all(abs(x * ratio - y) <= slack for x, y in pairs):
        return f"{ratio:g} times as large"
    if all(abs(x / ratio - y) <= slack for x, y in pairs):
        return f"{ratio:g} times as small"
    return ""
