"""Reduces arrays to the digests and samples that are compared between counts."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

from ..protocol import Value
from .contents import Contents, digest

SAMPLE = 256
MAX_OUTPUTS = 64


def input_digest(contents: Contents) -> str:
    held = [(array.shape, _checksum(array)) for array in (*contents.data, *contents.keys)]
    return digest([contents.tokens, held])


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
    return array.shape[:1] == (count,) and all(row.tobytes() == array[0].tobytes() for row in array[1:])


def differs_by_device(array: Any, count: int) -> bool:
    return array.size > 1 and (bool(array.size % count) or not is_repeated(array.reshape(count, -1), count))


def _checksum(array: Any) -> tuple[str, int]:
    return array.dtype.name, zlib.crc32(array.tobytes())


def largest_norm(arrays: Sequence[Any]) -> float:
    import numpy

    floats = (_as_floats(array) for array in arrays if array.dtype.kind not in "iub")
    norms = (float(numpy.sqrt(numpy.square(values[numpy.isfinite(values)]).sum())) for values in floats)
    return max(norms, default=0.0)


def summarise(array: Any, count: int | None, label: str = "") -> Value:
    import numpy

    values = _as_floats(array)
    return Value(
        shape=array.shape,
        exact=array.dtype.kind in "iub",
        sample=tuple(_sample(values)),
        largest=float(numpy.abs(values[numpy.isfinite(values)]).max(initial=0)),
        contents=unordered_digest(array),
        entry=summarise(array[0], None) if count and is_repeated(array, count) else None,
        label=label,
    )


def unordered_digest(array: Any) -> str:
    """Digests the elements whatever their order, as a sum of scrambled bits, which needs no sort."""
    # JAX rounds a float64 input to float32, and it is still that input.
    bits = (_as_floats(array).astype("float32") + 0).view("uint32").astype("uint64")
    return f"{int(_scrambled(bits).sum()):x}"


def placed_digest(array: Any) -> int:
    """Digests each element with its position. Zeros add nothing, so shards' digests add up to the whole's."""
    import numpy

    bits = (_as_floats(array) + 0).view("uint64")
    places = _scrambled(numpy.arange(1, bits.size + 1, dtype="uint64")) | numpy.uint64(1)
    return int((_scrambled(bits) * places).sum())


def _as_floats(array: Any) -> Any:
    import numpy

    parts = numpy.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
    return parts.astype("float64").ravel()


def _scrambled(bits: Any) -> Any:
    import numpy

    for shift, factor in ((32, 0x9E3779B97F4A7C15), (29, 0xD6E8FEB86659FD93), (32, 1)):
        bits = (bits ^ (bits >> numpy.uint64(shift))) * numpy.uint64(factor)
    return bits


def _sample(values: Any) -> list[float]:
    """Sums all elements into a few numbers, under random signs so that rounding errors do not add up."""
    import numpy

    if values.size > SAMPLE:
        rows = math.ceil(values.size / SAMPLE)
        signs = (_scrambled(numpy.arange(rows, dtype="uint64")) & numpy.uint64(1)) * 2.0 - 1
        padded = numpy.pad(values, (0, rows * SAMPLE - values.size)).reshape(rows, SAMPLE)
        values = (padded * signs[:, None]).sum(0)
    return list(values.tolist())
