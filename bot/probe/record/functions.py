"""What can be known about a project function from its code object."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any

from ..arrays import roundoff
from ..coverage import nested
from ..names import is_adaptive_optimizer
from ..project import Project
from ..protocol import Location

MAX_WRAPPINGS = 12


def origin(value: Any, is_wanted: Callable[[str], object]) -> FunctionType | None:
    """Finds the function behind decorators, partials and transformations, if its file is wanted."""
    found = None
    for _ in range(MAX_WRAPPINGS):
        if isinstance(value, FunctionType) and is_wanted(value.__code__.co_filename):
            found = value
        if isinstance(value, functools.partial):
            value = value.func
        elif inspect.ismethod(value):
            value = value.__func__
        else:
            # Not getattr: mocks and lazy modules answer to any name.
            value = inspect.getattr_static(value, "__wrapped__", None)
        if value is None:
            break
    return found


class Function:
    def __init__(self, function: FunctionType, project: Project) -> None:
        self.code = function.__code__
        self.name = function.__qualname__.replace(".<locals>", "")
        self.place = Location(path=project.path(self.code.co_filename) or "", line=self.code.co_firstlineno)
        self.doc = str(function.__doc__ or "")
        self.globals = function.__globals__
        self.calls = 0
        # What its tracing showed. A compiled function is traced once and then called from the cache.
        self.traced_draws: set[str] = set()
        self.traced_functions: set[Function] = set()

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        """Gives a call's arguments by name, so that a count is known for one."""
        positional = self.code.co_varnames[: self.code.co_argcount]
        return [*zip(positional, args, strict=False), *kwargs.items(), ("", args[len(positional) :])]

    @cached_property
    def may_raise(self) -> bool:
        """Whether it has a `raise` or an `assert` of its own."""
        return any(each.opname == "RAISE_VARARGS" for each in dis.get_instructions(self.code))

    @cached_property
    def names(self) -> frozenset[str]:
        """The globals and attributes that it uses."""
        return frozenset(name for code in nested(self.code) for name in code.co_names)

    @cached_property
    def words(self) -> frozenset[str]:
        """Its names, with its strings and the keywords of its calls."""
        constants = (each for code in nested(self.code) for each in code.co_consts)
        flat = (word for each in constants for word in (each if isinstance(each, tuple) else [each]))
        return self.names | {word for word in flat if isinstance(word, str)}

    @cached_property
    def roundoff(self) -> float:
        """That of the coarsest float type that it names: it may cast to half precision and back."""
        return max((roundoff(word) for word in self.words if " " not in word), default=0.0)

    @cached_property
    def is_adaptive(self) -> bool:
        return any(map(is_adaptive_optimizer, self.names))

    @cached_property
    def minds_remainders(self) -> bool:
        operations = (op for code in nested(self.code) for op in dis.get_instructions(code))
        by_modulo = any(op.opname == "BINARY_MODULO" or op.argrepr == "%" for op in operations)
        return by_modulo or any("pad" in name or name in ("divmod", "ceil") for name in self.names)
