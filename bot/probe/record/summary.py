"""Reduces arrays to the digests and samples that are compared between counts."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import combinations
from typing import Any, TypeVar

from ..protocol import CallInputs, Value
from .contents import Contents, digest

SAMPLE = 256
# The sums in a sketch. Each array takes their signs from another start, so that two cannot change places.
SKETCH, SHIFTS = 4, 1024
MAX_OUTPUTS = 64
# The loss and the metrics come last as a rule, after a model's state.
LAST_OUTPUTS = 8
MAX_FUSED = 6
# A float below this, such as -1e9, stands for minus infinity in a mask.
MASKED = -9e8
# Elements that are read at once, so that memory does not grow with the array.
CHUNK = 2**16

_T = TypeVar("_T")


def chosen(results: list[_T]) -> list[_T]:
    """Gives those to compare. Under Adam a wrong gradient shows in the optimizer's state, not the weights."""
    if len(results) <= MAX_OUTPUTS:
        return results
    spread, among = MAX_OUTPUTS - LAST_OUTPUTS, len(results) - LAST_OUTPUTS
    return [results[n * among // spread] for n in range(spread)] + results[among:]


def input_digest(contents: Contents) -> str:
    return digest([contents.tokens, _held(contents)])


def call_inputs(contents: Contents, count: int, has_data: bool) -> CallInputs:
    held, data = _held(contents), contents.data
    shapes, fused = tuple(each.shape for each in data[:MAX_OUTPUTS]), fused_digests(data[:MAX_OUTPUTS])
    whole = digest([contents.tokens, held])
    if not has_data:
        return CallInputs(whole, shapes=shapes, contents=fused)
    import numpy

    numbers = [number for path, number in contents.numbers if not path or type(number) is float]
    unstacked, values = unstacked_digest(contents, count), digest([numbers, held])
    sketch = numpy.zeros(SKETCH + 1)
    for number, array in enumerate(data):
        if (own := _sketch(array, number)) is not None:
            held[number], sketch = (array.shape, array.dtype.name), sketch + own
    form = digest([contents.tokens, held])
    return CallInputs(whole, unstacked, shapes, fused, largest_norm(data), values, form, (*sketch.tolist(),))


def _sketch(array: Any, number: int) -> Any:
    """Gives the logarithm of a float array's norm, and sums of the array over that norm under random signs.

    If it moves by some share of its norm, each moves by about that share. A mask would hide all else.
    """
    import numpy

    if array.dtype.kind != "f" or not array.size or not MASKED < array.min() <= array.max() < math.inf:
        return None
    sums, squares = numpy.zeros(SKETCH), 0.0
    for shift, each in enumerate(_floats(array), number):
        signs = _sketch_signs(len(each).bit_length())[:, shift % SHIFTS :][:, : len(each)]
        # A product by BLAS would start threads, which spin beside the test's own.
        sums += numpy.einsum("ij,j->i", signs, each)
        squares += float(numpy.einsum("i,i->", each, each))
    return numpy.append(sums / squares**0.5, math.log(squares) / 2) if 0 < squares < math.inf else None


@cache
def _sketch_signs(bits: int) -> Any:
    import numpy

    return _signs(numpy.arange(SKETCH * (2**bits + SHIFTS), dtype="uint64")).reshape(SKETCH, -1)


def _signs(places: Any) -> Any:
    return (_scrambled(places) % 2) * 2.0 - 1


def _held(contents: Contents) -> list[object]:
    return [(array.shape, _checksum(array)) for array in (*contents.data, *contents.keys)]


def unstacked_digest(contents: Contents, count: int) -> str | None:
    """Digests inputs stacked for `pmap`: data split over a leading axis, parameters repeated on it."""
    held, split = [], False
    for array in contents.data:
        if array.shape[:1] != (count,):
            held.append((array.size, _checksum(array)))
        elif is_repeated(array, count):
            held.append((array[0].size, _checksum(array[0])))
        else:
            held.append((array.size, _checksum(array)))
            split = True
    # Repeated data with nothing split is data sized by the count.
    if not split and count > 1:
        return None
    return digest([contents.tokens, held, [_checksum(key) for key in contents.keys]])


def is_repeated(array: Any, count: int) -> bool:
    if array.shape[:1] != (count,):
        return False
    pairs = (pair for row in array[1:] for pair in zip(pieces(row), pieces(array[0]), strict=True))
    return all(a.tobytes() == b.tobytes() for a, b in pairs)


def differs_by_device(array: Any, count: int) -> bool:
    return array.size > 1 and (bool(array.size % count) or not is_repeated(array.reshape(count, -1), count))


def pieces(array: Any, size: int = CHUNK) -> Iterator[Any]:
    flat = array.reshape(-1)
    return (flat[start : start + size] for start in range(0, len(flat), size))


def _checksum(array: Any) -> tuple[str, int]:
    return array.dtype.name, reduce(lambda crc, each: zlib.crc32(each.tobytes(), crc), pieces(array), 0)


def largest_norm(arrays: Sequence[Any]) -> float:
    floats = (array for array in arrays if array.dtype.kind not in "iub")
    squares = (sum(float((each[each > MASKED] ** 2).sum()) for each in _finite(array)) for array in floats)
    return math.sqrt(max(squares, default=0.0))


def summarise(array: Any, count: int | None, label: str = "") -> Value:
    return Value(
        shape=array.shape,
        exact=array.dtype.kind in "iub",
        sample=tuple(_sample(array)),
        largest=max((float(abs(each).max(initial=0)) for each in _finite(array)), default=0.0),
        contents=unordered_digest(array),
        entry=summarise(array[0], None) if count and is_repeated(array, count) else None,
        label=label,
    )


def unordered_digest(array: Any) -> str:
    """Digests the elements whatever their order, as a sum of scrambled bits, which needs no sort."""
    # JAX rounds a float64 input to float32, and it is still that input.
    bits = ((each.astype("float32") + 0).view("uint32").astype("uint64") for each in _floats(array))
    return f"{sum(int(_scrambled(each).sum()) for each in bits) % 2**64:x}"


def fused_digests(arrays: Sequence[Any]) -> frozenset[str]:
    """Gives the `unordered_digest` of each array, and of any two or three of the first few when joined."""
    own = [int(unordered_digest(each), 16) for each in arrays]
    joined = (sum(parts) for size in (2, 3) for parts in combinations(own[:MAX_FUSED], size))
    return frozenset(f"{each % 2**64:x}" for each in (*own, *joined))


def placed_digest(array: Any) -> int:
    """Digests each element with its position. Zeros add nothing, so shards' digests add up to the whole's."""
    import numpy

    total = 0
    for number, values in enumerate(_floats(array)):
        places = numpy.arange(1, values.size + 1, dtype="uint64") + numpy.uint64(number * CHUNK)
        total += int((_scrambled((values + 0).view("uint64")) * (_scrambled(places) | numpy.uint64(1))).sum())
    return total % 2**64


def _floats(array: Any) -> Iterator[Any]:
    import numpy

    parts = numpy.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
    return (each.astype("float64") for each in pieces(parts))


def _finite(array: Any) -> Iterator[Any]:
    import numpy

    return (each[numpy.isfinite(each)] for each in _floats(array))


def _scrambled(bits: Any) -> Any:
    import numpy

    for shift, factor in ((32, 0x9E3779B97F4A7C15), (29, 0xD6E8FEB86659FD93), (32, 1)):
        bits = (bits ^ (bits >> numpy.uint64(shift))) * numpy.uint64(factor)
    return bits


def _sample(array: Any) -> list[float]:
    """Sums all elements into a few numbers, under random signs so that rounding errors do not add up.

    A NaN or an infinity would spoil its sum. Three more numbers tell which of these there are, or are 0.
    """
    import numpy

    total, others = numpy.zeros(SAMPLE), set[str]()
    for number, values in enumerate(_floats(array)):
        if not number and values.size <= SAMPLE:
            return list(values.tolist())
        is_other = ~numpy.isfinite(values)
        others.update(map(str, numpy.unique(values[is_other]).tolist()))
        values[is_other] = 0
        rows, first = math.ceil(values.size / SAMPLE), number * CHUNK // SAMPLE
        signs = _signs(numpy.arange(first, first + rows, dtype="uint64"))
        padded = numpy.pad(values, (0, rows * SAMPLE - values.size)).reshape(rows, SAMPLE)
        total += (padded * signs[:, None]).sum(0)
    marks = [float(each) if each in others else 0.0 for each in ("nan", "inf", "-inf")]
    return [*total.tolist(), *marks] if array.size else []
