"""Puts unique ids into one argument, at its own length or another, and finds them again in a result."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy

from .. import arrays, names
from ..record.contents import attributes
from .arguments import MAX_ELEMENTS, ArgumentPath, Data

# Far from the values that code pads with, and exact in float32.
FIRST_ID, LAST_ID = 1_000_003, 2**24
MAX_SPACING = 1021
MAX_DEPTH = 6


@dataclass(frozen=True)
class MarkedArgument:
    """The argument whose positions are followed."""

    path: ArgumentPath
    shape: tuple[int, ...]
    # The function returns positions, as a sampler does, rather than the data.
    by_index: bool


def candidates(found: Mapping[ArgumentPath, Any]) -> Iterator[MarkedArgument]:
    data = {
        path: value for path, value in found.items() if isinstance(value, Data) and math.prod(value.shape) > 1
    }
    ordered = sorted(data, key=lambda path: -math.prod(data[path].shape))
    ordered = [path for path in ordered if not _is_offsets(data[path], data[ordered[0]])]
    # The ranks that a function picks from a list of them would look like positions in it.
    indexed = [path for path in ordered if not any(names.lists_ranks(str(part)) for part in path)]
    yield from (MarkedArgument(path, data[path].shape, False) for path in ordered)
    yield from (MarkedArgument(path, data[path].shape[:1], True) for path in indexed)
    yield from (
        MarkedArgument(path, (value,), True)
        for path, value in found.items()
        if type(value) is int and 1 < value <= MAX_ELEMENTS
    )


def _is_offsets(value: Data, largest: Data) -> bool:
    """Whether it says where the sequences of a larger argument begin, and so is not shared out itself."""
    items = value.integers if math.prod(value.shape) < math.prod(largest.shape) else []
    is_rising = items == sorted(items) and items != list(range(len(items)))
    return is_rising and items[0] == 0 and items[-1] <= math.prod(largest.shape)


def edits(
    found: Mapping[ArgumentPath, Any], marked: MarkedArgument, axis: int, extra: int
) -> dict[ArgumentPath, Any]:
    """Lengthens `axis` by `extra`, along with whatever else in the call has or states that length."""
    length = marked.shape[axis]
    changed = (
        {path: _lengthened(value, length, axis, extra) for path, value in found.items()} if extra else {}
    )
    # A list that holds the marked argument would take its place.
    around = {marked.path[:end] for end in range(len(marked.path))}
    changed = {path: new for path, new in changed.items() if new is not found[path] and path not in around}
    if not marked.by_index:
        changed[marked.path] = _ids(found[marked.path], longer(marked.shape, axis, extra))
    return changed


def longer(shape: tuple[int, ...], axis: int, extra: int) -> tuple[int, ...]:
    return (*shape[:axis], shape[axis] + extra, *shape[axis + 1 :])


def _spacing(size: int) -> int:
    """Positions are padded by counting on from a row's last, which must not give the next row's ids."""
    return max(1, min(MAX_SPACING, (LAST_ID - FIRST_ID) // size))


def _ids(data: Data, shape: tuple[int, ...]) -> Data:
    ids = FIRST_ID + _spacing(math.prod(shape)) * numpy.arange(math.prod(shape)).reshape(shape)
    if data.kind in ("list", "tuple"):
        return Data(data.kind, ids.tolist())
    wide = data.values.dtype.itemsize == 8
    whole = data.values.dtype.kind in "iub"
    return Data(data.kind, ids.astype(f"{'int' if whole else 'float'}{64 if wide else 32}"))


def _lengthened(value: Any, length: int, axis: int, extra: int) -> Any:
    if not isinstance(value, Data):
        return value + extra if type(value) is int and value == length else value
    if sequence_lengths(value, length):
        values = value.values.copy()
        values[-1] += extra
        return Data(value.kind, values, value.dtype)
    if length not in value.shape:
        return value
    if value.kind in ("list", "tuple"):
        return Data(value.kind, value.values + value.values[-1:] * extra)
    own = axis if value.shape[axis : axis + 1] == (length,) else value.shape.index(length)
    return Data(value.kind, value.values.take(range(length + extra), own, mode="clip"), value.dtype)


def sequence_lengths(value: Any, length: int) -> list[int]:
    """Gives the lengths of packed sequences, if `value` holds their offsets or the lengths themselves."""
    items = value.integers if isinstance(value, Data) and value.shape[0] < length else []
    if not items:
        return []
    if items[-1] == length and items == sorted(items):
        return [end - start for start, end in itertools.pairwise(items if items[0] == 0 else [0, *items])]
    return items if sum(items) == length and min(items) > 0 else []


def parts(result: Any) -> dict[object, Any]:
    """Gives the members of a result that may each be the share. None stands for all of it."""
    members: Mapping[Any, Any] = {}
    if isinstance(result, (tuple, Mapping)):
        members = result if isinstance(result, Mapping) else dict(enumerate(result))
    return {**dict(itertools.islice(members.items(), 16)), None: result}


def positions(result: Any, marked: MarkedArgument, size: int) -> Any:
    """Gives the flat positions that a result holds, in order, repeats included."""
    found = _all_numbers(result, marked.by_index)
    found = found if marked.by_index else (found - FIRST_ID) / _spacing(size)
    return found[(found >= 0) & (found < size) & (found == numpy.floor(found))].astype("int64")


def distinct_indices(results: Any) -> int:
    """Counts those past the marked argument's end too."""
    return int(numpy.unique(_all_numbers(results, True, MAX_DEPTH + 1)).size)


def _all_numbers(value: Any, by_index: bool, depth: int = MAX_DEPTH) -> Any:
    return numpy.concatenate([numpy.zeros(0), *_numbers(value, by_index, depth)])


def _numbers(value: Any, by_index: bool, depth: int) -> Iterator[Any]:
    if by_index and type(value) is tuple and len(value) == 2 and all(type(end) is int for end in value):
        value = slice(*value)
    if by_index and isinstance(value, slice):
        value = range(value.start or 0, value.stop, value.step or 1)
    if arrays.framework(value):
        array = arrays.to_numpy(value)
        if array.dtype.kind in ("iu" if by_index else "iuf"):
            yield array.ravel()
    elif type(value) in (int, float):
        yield [value]
    elif isinstance(value, (list, tuple, range)) and all(type(each) is int for each in value):
        yield list(value)
    elif depth and not isinstance(value, (str, bytes, type)):
        for member in _members(value):
            yield from _numbers(member, by_index, depth - 1)


def _members(value: Any) -> Any:
    if isinstance(value, (list, tuple, set)):
        return value
    return (value if isinstance(value, Mapping) else attributes(value)).values()
