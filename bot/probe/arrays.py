"""Reads the arrays of NumPy and of every framework, importing none that the project has not."""

import math
import sys
from contextlib import suppress
from typing import Any

from .frameworks import FRAMEWORKS

_TYPES = (
    ("numpy", "ndarray"),
    ("numpy", "generic"),
    *((name, f.array_type) for name, f in FRAMEWORKS.items()),
)


class NoValues(Exception):
    """An array has no values to read: it is being traced, or was donated, or is not dense."""


def framework(value: object) -> str | None:
    """Gives the package whose array this is, or None if it is no array."""
    for name, kind in _TYPES:
        cls = getattr(sys.modules.get(name), kind, None)
        if isinstance(cls, type) and isinstance(value, cls):
            return name
    return None


def is_key(array: Any) -> bool:
    """Whether it is a random key, typed or raw."""
    dtype = str(array.dtype)
    return dtype.startswith("key<") or (dtype == "uint32" and tuple(array.shape[-1:]) in ((2,), (4,)))


def size_in_bytes(array: Any) -> int:
    return math.prod(array.shape) * int(getattr(array.dtype, "itemsize", 8))


def to_numpy(array: Any) -> Any:
    """Gives a view where that is safe, and else a copy."""
    import numpy

    try:
        owner = FRAMEWORKS.get(framework(array) or "")
        return owner.to_numpy(array) if owner else numpy.asarray(array)
    except Exception as error:
        raise NoValues from error


def from_numpy(array: Any, package: str, dtype: Any = None) -> Any:
    return FRAMEWORKS[package].from_numpy(array, dtype) if package in FRAMEWORKS else array.copy()


def roundoff(dtype: str) -> float:
    """Gives the unit roundoff of the float type with this name, at best float32's; 0 for any other name."""
    if "float8" in dtype or dtype == "fp8":
        return 2.0**-4
    if "bfloat16" in dtype or dtype == "bf16":
        return 2.0**-8
    if "float16" in dtype or dtype in ("half", "fp16"):
        return 2.0**-11
    return 2.0**-23 if "float" in dtype or "complex" in dtype else 0.0


def is_tracing() -> bool:
    return any(each.is_tracing() for each in FRAMEWORKS.values())


def nudged(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Moves a call's float arrays by one rounding step, as far as they can be moved."""

    def moved(value: Any) -> Any:
        for each in (each for each in FRAMEWORKS.values() if each.module):
            with suppress(Exception):
                value = each.nudged(value)
        return value

    return tuple(map(moved, args)), {name: moved(value) for name, value in kwargs.items()}


def shards(array: Any) -> int:
    owner = FRAMEWORKS.get(framework(array) or "")
    return owner.shards(array) if owner else 0
