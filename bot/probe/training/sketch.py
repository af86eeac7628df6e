"""Reduces an array of any size to a `Sketch`, a piece at a time."""

import hashlib
import math
from collections.abc import Iterable
from functools import cache
from typing import Any

from ..protocol import Sketch
from ..record.contents import digest

SUMS = 8
CHUNK = 2**18
_WIDTH = 1024
_SIGNS = 2**16


@cache
def _signs() -> tuple[Any, Any]:
    import numpy

    draw = numpy.random.RandomState(0).choice
    return draw([-1, 1], _SIGNS + CHUNK // _WIDTH).astype("float32"), draw([-1.0, 1.0], (_WIDTH, SUMS))


def sketch(chunks: Iterable[Any]) -> Sketch:
    """Takes NumPy arrays, of `CHUNK` elements, but for the last."""
    import numpy

    (by_row, by_column), columns, squares = _signs(), numpy.zeros(_WIDTH), 0.0
    with numpy.errstate(all="ignore"):
        for number, chunk in enumerate(each.astype("float32", copy=False) for each in chunks):
            rows, rest = divmod(len(chunk), _WIDTH)
            signs = by_row[number * 257 % _SIGNS :]
            columns += signs[:rows] @ chunk[: rows * _WIDTH].reshape(rows, _WIDTH)
            columns[:rest] += signs[rows] * chunk[rows * _WIDTH :]
            squares += float(chunk @ chunk)
        sums = (columns @ by_column).tolist()
    return Sketch(tuple(float(f"{each:.9g}") for each in sums), float(f"{math.sqrt(squares):.7g}"))


def name_of(values: Sketch) -> str:
    """Gives a digest, which equal arrays share."""
    return digest([values])


def identifying(batch: Iterable[Any]) -> list[Any]:
    """Picks the arrays that tell samples apart: the first, or all columns if it has one number for each."""
    first = next(rest := iter(batch))
    if first.size != len(first):
        return [first]
    return [first, *(each for each in rest if len(each) == each.size == first.size)]


def row_digests(batch: Iterable[Any]) -> list[int]:
    rows = (b"".join(each.tobytes() for each in row) for row in zip(*batch, strict=True))
    return [int(hashlib.blake2b(row, digest_size=6).hexdigest(), 16) for row in rows]
