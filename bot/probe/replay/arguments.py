"""A copy of a call's arguments that can be built again with some parts exchanged."""

import copy
import dataclasses
import enum
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

from .. import arrays
from ..project import Project
from ..record.bounds import TooLargeToRecord
from ..record.contents import attributes

MAX_ELEMENTS = 2**20
MAX_DEPTH = 4
MAX_PARTS = 64
# A longer list holds samples; a shorter one may also be a structure with arrays in it.
MAX_STRUCTURE = 8

ArgumentPath = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Data:
    """An array or a sequence: what a function may share out."""

    kind: str
    values: Any
    dtype: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.values),) if self.kind in ("list", "tuple") else tuple(self.values.shape)

    @property
    def integers(self) -> list[int]:
        """The values if they are one row of integers, else none."""
        if len(self.shape) != 1:
            return []
        items = self.values if isinstance(self.values, list) else self.values.tolist()
        return items if all(type(item) is int for item in items) else []

    def build(self) -> Any:
        if self.kind in ("list", "tuple"):
            return (list if self.kind == "list" else tuple)(self.values)
        return arrays.from_numpy(self.values, self.kind, self.dtype)


@dataclass(frozen=True, eq=False)
class Composite:
    """A call, a container or an object, as its parts and a function that puts them together again."""

    parts: dict[Any, Any]
    make: Callable[[dict[Any, Any]], Any]
    # Attributes set on a copy. Values that the constructor derived from them stay as they were.
    patched: bool = False
    # The list itself, where its items are the parts.
    whole: Data | None = None
    # It is an object with a length and items, such as a dataset.
    is_collection: bool = False


def build(value: Any, edits: Mapping[ArgumentPath, Any], path: ArgumentPath = ()) -> Any:
    value = edits.get(path, value)
    if isinstance(value, Composite):
        return value.make(build_parts(value, edits, path))
    return value.build() if isinstance(value, Data) else value


def build_parts(
    value: Composite, edits: Mapping[ArgumentPath, Any], path: ArgumentPath = ()
) -> dict[Any, Any]:
    return {key: build(part, edits, (*path, key)) for key, part in value.parts.items()}


def slots(value: Any, path: ArgumentPath = ()) -> Iterator[tuple[ArgumentPath, Any]]:
    if not isinstance(value, Composite):
        yield path, value
        return
    if value.whole:
        yield path, value.whole
    for key, part in value.parts.items():
        yield from slots(part, (*path, key))


def is_collection(value: Any) -> bool:
    """Whether it may hold samples. Its methods are not run to find out."""
    if isinstance(value, Composite):
        return value.is_collection or bool(value.whole)
    return isinstance(value, Data) or has_items(type(value))


def has_items(cls: type) -> bool:
    is_read = hasattr(cls, "__iter__") or hasattr(cls, "__getitem__")
    return is_read and hasattr(cls, "__len__") and not issubclass(cls, (str, bytes, dict))


def is_patched(arguments: Composite, path: ArgumentPath) -> bool:
    return bool(path) and (arguments.patched or is_patched(arguments.parts[path[0]], path[1:]))


def call_node(function: Any, bound: inspect.BoundArguments, parts: dict[Any, Any]) -> Composite:
    signature = bound.signature

    def make(arguments: dict[Any, Any]) -> Any:
        again = inspect.BoundArguments(signature, arguments)
        return function(*again.args, **again.kwargs)

    return Composite(parts, make)


class Copier:
    def __init__(self, project: Project, constructed: Mapping[int, Composite]) -> None:
        self._project, self._constructed = project, constructed
        self.bytes = 0

    def copy(self, value: Any, depth: int = 0) -> Any:
        if (kind := arrays.framework(value)) and value.ndim and not arrays.is_key(value):
            self._count(arrays.size_in_bytes(value) // value.dtype.itemsize)
            return Data(kind, arrays.to_numpy(value).copy(), value.dtype)
        if id(value) in self._constructed:
            return self._constructed[id(value)]
        if depth >= MAX_DEPTH:
            return value
        if type(value) in (list, tuple, range):
            return self._sequence(value, depth + 1)
        if isinstance(value, dict) and len(value) <= MAX_PARTS:
            return Composite(self.parts(value, depth + 1), _filling(copy.copy(value)))
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return Composite(self.parts(value._asdict(), depth + 1), lambda parts: type(value)(**parts))  # type: ignore[attr-defined]
        return self._object(value, depth + 1) if is_record(value, self._project) else value

    def parts(self, parts: Mapping[Any, Any], depth: int = 0) -> dict[Any, Any]:
        return {key: self.copy(part, depth) for key, part in parts.items()}

    def _count(self, elements: int) -> None:
        if elements > MAX_ELEMENTS:
            raise TooLargeToRecord(f"an argument has more than {MAX_ELEMENTS} elements")
        self.bytes += 8 * elements

    def _sequence(self, value: Any, depth: int) -> Any:
        self._count(len(value))
        whole = Data("tuple" if type(value) is tuple else "list", list(value))
        if not value:
            return Composite({}, lambda parts: whole.build())
        if len(value) > MAX_STRUCTURE or all(isinstance(each, (int, float, str)) for each in value):
            return whole
        kind = type(value)
        return Composite(
            self.parts(dict(enumerate(value)), depth), lambda parts: kind(parts.values()), whole=whole
        )

    def _object(self, value: Any, depth: int) -> Composite:
        cls: Any = type(value)
        if hasattr(cls, "__dataclass_fields__") and cls.__init__.__code__.co_filename.startswith("<"):
            fields = {
                field.name: getattr(value, field.name) for field in dataclasses.fields(cls) if field.init
            }
            return Composite(
                self.parts(fields, depth), lambda parts: cls(**parts), is_collection=has_items(cls)
            )

        # The `__new__` of a singleton would hand out the real one.
        blank = next(each.__new__ for each in cls.__mro__ if isinstance(each.__new__, BuiltinFunctionType))

        def make(parts: dict[Any, Any]) -> Any:
            made = blank(cls)
            for name, part in parts.items():
                object.__setattr__(made, name, part)
            return made

        return Composite(
            self.parts(attributes(value), depth), make, patched=True, is_collection=has_items(cls)
        )


def is_record(value: object, project: Project) -> bool:
    """Whether it is an object of the project's, or a plain namespace of settings."""
    if isinstance(value, SimpleNamespace) or type(value).__name__ == "Namespace":
        return True
    module = inspect.getmodule(type(value))
    return not isinstance(value, (type, enum.Enum)) and bool(
        project.path(getattr(module, "__file__", None) or "")
    )


def _filling(template: dict[Any, Any]) -> Callable[[dict[Any, Any]], Any]:
    template.clear()

    def make(parts: dict[Any, Any]) -> Any:
        made = copy.copy(template)
        made.update(parts)
        return made

    return make
