"""Walks arguments and results for the arrays and settings in them."""

from __future__ import annotations

import enum
import hashlib
import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .. import arrays, names
from ..frameworks import FRAMEWORKS
from ..project import Project
from .bounds import TooLargeToRecord
from .functions import origin
from .wrapping import WatchedJit

MAX_OBJECTS = 20_000
MAX_DEPTH = 16
# So many entries of a long list or dictionary tell how large it is, which spares the walk to the bound.
SAMPLED_ENTRIES = 16
LONG = 128
# An object that gives more tokens than this, and holds no array, is remembered.
MANY_TOKENS = 100

# These describe the devices or the test run. They are expected to differ, and are no input.
_TOPOLOGY = ("Mesh", "Sharding", "Device", "ProcessGroup", "Client")
_MACHINERY = ("_pytest", "pluggy", "unittest", "logging", "threading", "typing")
_SCALARS = (type(None), bool, int, float, complex, bytes, enum.Enum, slice, range)
_BUILT_IN = frozenset({type(None), bool, int, float, list, tuple, dict})


def digest(parts: Iterable[object]) -> str:
    return hashlib.blake2b(repr(list(parts)).encode(errors="replace"), digest_size=12).hexdigest()


@dataclass(frozen=True)
class Settings:
    """An object that held no array. A large config is walked once, not at every call."""

    # Kept alive, so that their ids are not used again.
    value: object
    members: list[object]
    token: str
    roundoff: float
    drops: bool

    @property
    def is_unchanged(self) -> bool:
        return list(map(id, attributes(self.value).values())) == list(map(id, self.members))


class Contents:
    """The arrays and settings in some values. Raises `TooLargeToRecord`, and `NoValues` for traced arrays."""

    def __init__(self, project: Project, settings: dict[int, Settings], count: int = 0) -> None:
        self._project, self._count = project, count
        self._path: list[str] = []
        self._settings = settings
        self._visited: set[int] = set()
        self.objects = self.bytes = 0
        self.data: list[Any] = []
        # Where each of `data` is, as `params.dense.bias`, and the array that it was read from.
        self.labels: list[str] = []
        self.sources: list[Any] = []
        self.keys: list[Any] = []
        # Python's own, each with its label.
        self.numbers: list[tuple[str, int | float]] = []
        self.generators: list[Any] = []
        self.tokens: list[object] = []
        self.roundoff = 0.0
        self.drops = self.adaptive = False

    def add(self, value: Any, name: str = "", depth: int = 0) -> Contents:
        # Which functions we have wrapped differs from one kind of run to the next.
        while type(value) is WatchedJit:
            value = value.__wrapped__
        self.objects += 1
        if self.objects > MAX_OBJECTS:
            raise TooLargeToRecord(f"more than {MAX_OBJECTS} objects")
        if isinstance(value, (str, os.PathLike)):
            self._add_text(str(value))
        elif type(value) not in _BUILT_IN and arrays.framework(value):
            self._add_array(value)
        elif isinstance(value, _SCALARS):
            self._add_scalar(value, name)
        elif depth < MAX_DEPTH and not _is_topology(value):
            self._add_composite(value, depth + 1)
        return self

    def _add_text(self, text: str) -> None:
        self.tokens.append(self._project.without_scratch(text))
        if len(text) < 32:
            self.roundoff = max(self.roundoff, arrays.roundoff(text))

    def _add_scalar(self, value: Any, name: str) -> None:
        self.drops |= value is True and names.declares_drop(name)
        # An argument that holds the count is meant to differ, and is no input.
        held = bool(self._path) and value == self._count
        if type(value) is int and (names.is_count(name) or (held and names.is_count(name, weak=True))):
            return
        # An option that is switched off counts as absent, as it is in a commit that lacks it.
        if not name or not (value is None or (type(value) in (bool, int, float) and not value)):
            self.tokens.append(repr(value))
        if type(value) in (int, float):
            self.numbers.append((".".join(self._path), value))

    def _add_array(self, array: Any) -> None:
        if str(array.dtype) == "object":
            return
        self.bytes += arrays.size_in_bytes(array)
        self.roundoff = max(self.roundoff, arrays.roundoff(str(array.dtype)))
        values = arrays.to_numpy(array)
        if values.dtype.kind in "USMm":
            self.tokens.append(values.tobytes())
        elif arrays.is_key(array):
            self.keys.append(values)
        else:
            self.data.append(values)
            self.labels.append(".".join(self._path))
            self.sources.append(array)

    def _add_composite(self, value: Any, depth: int) -> None:
        numpy = sys.modules.get("numpy")
        self.adaptive |= names.is_adaptive_optimizer(type(value).__name__)
        is_row = isinstance(value, (list, deque)) and value and all(type(n) in (int, float) for n in value)
        if numpy and is_row:
            self._add_array(numpy.asarray(value))
        elif isinstance(value, (list, tuple, deque)):
            self._add_all(
                zip(getattr(value, "_fields", range(len(value))), value, strict=False), depth, len(value)
            )
        elif isinstance(value, dict):
            # Other mappings are read by their attributes: their methods are code that the test did not run.
            self._add_dict(dict.items(value), depth)
        elif isinstance(value, (type, ModuleType)) or "dtype" in type(value).__name__.lower():
            self._add_text(getattr(value, "__name__", None) or str(value))
        elif hasattr(type(value), "__next__"):
            raise arrays.NoValues
        elif (state := generator_state(value)) is not None:
            self.generators.append(value)
            self.tokens.append(state)
        elif id(value) not in self._visited:
            self._visited.add(id(value))
            self._add_object(value, depth)

    def _add_dict(self, items: Collection[tuple[Any, Any]], depth: int) -> None:
        """Goes by the keys, as `jit` and many reductions sort them, which one device may go without."""
        if len(items) < LONG and all(type(key) is str for key, _ in items):
            # An input in another order is another input.
            self.tokens += ["|".join(key for key, _ in items)]
            items = sorted(items, key=lambda item: item[0])
        self._add_all(items, depth, len(items))

    def _add_all(self, items: Iterable[tuple[Any, Any]], depth: int, length: int = 0) -> None:
        start = self.objects
        for number, (name, value) in enumerate(items):
            is_sample = number == SAMPLED_ENTRIES and length >= LONG
            if is_sample and (self.objects - start) // SAMPLED_ENTRIES * length > MAX_OBJECTS:
                raise TooLargeToRecord(f"more than {MAX_OBJECTS} objects")
            self._path.append(str(name)[:40])
            before = len(self.tokens) + len(self.data) + len(self.keys)
            self.add(value, name if isinstance(name, str) else "", depth)
            self._path.pop()
            # What is no input leaves no trace, not even its name.
            if isinstance(name, str) and name and len(self.tokens) + len(self.data) + len(self.keys) > before:
                self.tokens.append(name)

    def _add_object(self, value: Any, depth: int) -> None:
        if (known := self._settings.get(id(value))) and known.is_unchanged:
            self.tokens.append(known.token)
            self.roundoff, self.drops = max(self.roundoff, known.roundoff), self.drops or known.drops
            return
        start, held = len(self.tokens), (self.bytes, len(self.generators))
        self.tokens.append(type(value).__qualname__)
        self._add_all(self._parts(value), depth)
        # A remembered config is one token, so the trainer that holds it is walked anew.
        if len(self.tokens) - start > MANY_TOKENS and held == (self.bytes, len(self.generators)):
            token, members = digest(self.tokens[start:]), list(attributes(value).values())
            self.tokens[start:] = [token]
            self._settings[id(value)] = Settings(value, members, token, self.roundoff, self.drops)

    def _parts(self, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, MethodType):
            yield "self", value.__self__
        if callable(value) and (function := origin(value, self._project.path)):
            yield from closure(function)
            if not isinstance(value, partial):
                return
        if isinstance(value, partial):
            yield from [("", value.args), ("", value.keywords)]
        elif not isinstance(value, FunctionType) and _package(value) not in _MACHINERY:
            yield from attributes(value).items()


def attributes(value: object) -> dict[str, Any]:
    """Reads what an object stores, without running its properties or `__getattr__`."""
    found: dict[str, Any] = {}
    with suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for cls in type(value).__mro__:
        slots = vars(cls).get("__slots__", ())
        for slot in [slots] if isinstance(slots, str) else slots:
            with suppress(AttributeError):
                if not slot.startswith("__"):
                    found[slot] = object.__getattribute__(value, slot)
    return found


def closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents


def generator_state(value: Any) -> str | None:
    """Digests a random generator's state; None for anything else."""
    kind = _package(value), type(value).__name__
    if kind == ("numpy", "Generator"):
        return digest([value.bit_generator.state])
    if kind == ("numpy", "RandomState"):
        _, key, *position = value.get_state()
        return digest([key[:4].tobytes(), position])
    if kind == ("random", "Random"):
        return str(hash(value.getstate()[1]))
    state = FRAMEWORKS[kind[0]].generator_state(value) if kind[0] in FRAMEWORKS else None
    return None if state is None else str(hash(state))


def _is_topology(value: object) -> bool:
    is_frameworks = _package(value).removesuffix("lib") in FRAMEWORKS
    return is_frameworks and any(word in type(value).__name__ for word in _TOPOLOGY)


def _package(value: object) -> str:
    # A native type may have no module.
    return str(getattr(type(value), "__module__", "")).partition(".")[0]
