"""Puts a wrapper around the project's functions, once collection is over and the tests begin."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from multiprocessing.reduction import ForkingPickler
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..project import Project
from .functions import Function, origin
from .mirror import Handler, mirror

Around = Callable[[Function, Any, tuple[Any, ...], dict[str, Any]], Any]

_SPECIAL_METHODS = ("__init__", "__call__", "__iter__")


def is_compiled(value: object) -> bool:
    """Whether it is a jitted function. Other callables may have behaviour that a proxy would hide."""
    return any(word in type(value).__name__.lower() for word in ("jit", "pmap"))


class Wrapping:
    def __init__(self, project: Project, around: Around) -> None:
        self._project, self._around = project, around
        self._functions: dict[tuple[CodeType, str], Function] = {}
        # By id, with the original kept alive. Every alias of a function gets the same wrapper.
        self._replacements: dict[int, tuple[object, object]] = {}
        self._seen: set[str] = set()
        setattr(ForkingPickler, "reducer_override", self._reduce)  # noqa: B010

    def _reduce(self, value: object) -> Any:
        """A function that was kept from before, as in a default, cannot be pickled: its name is taken.

        So multiprocessing sends the wrapper, which `copy` hands back as it is.
        """
        wrapper = self._replacements.get(id(value), (None, value))[1]
        return NotImplemented if wrapper is value or type(value) is not FunctionType else (copy, (wrapper,))

    def wrap_new_modules(self) -> None:
        for name in sys.modules.keys() - self._seen:
            self._seen.add(name)
            module = sys.modules.get(name)
            if type(module) is ModuleType and self._project.path(vars(module).get("__file__") or ""):
                self.wrap_module(module)

    def wrap_module(self, module: ModuleType) -> None:
        for name, value in list(vars(module).items()):
            if isinstance(value, type):
                # A call of a metaclass only constructs.
                if getattr(value, "__module__", None) == module.__name__ and not issubclass(value, type):
                    self._wrap_class(value)
            elif not name.startswith(("test", "pytest_", "__")):
                setattr(module, name, self.wrapped(value))
                if type(value) is dict:
                    self._wrap_registry(value)

    def _wrap_registry(self, registry: dict[object, object]) -> None:
        for key, value in list(registry.items()):
            if type(value) is FunctionType and not value.__name__.startswith(("test", "pytest_")):
                registry[key] = self.wrapped(value)

    def _wrap_class(self, cls: type) -> None:
        for name, value in list(vars(cls).items()):
            if name.startswith("test") or (name.startswith("__") and name not in _SPECIAL_METHODS):
                continue
            inner = value.__func__ if isinstance(value, (staticmethod, classmethod)) else value
            if (wrapper := self.wrapped(inner)) is not inner:
                with suppress(AttributeError, TypeError):
                    type.__setattr__(cls, name, wrapper if inner is value else type(value)(wrapper))

    def wrapped(self, value: Any) -> Any:
        if id(value) not in self._replacements:
            wrapper = self._wrapper(value)
            if wrapper is value:
                return value
            self._remember(value, wrapper)
        return self._replacements[id(value)][1]

    def _remember(self, original: object, wrapper: object) -> None:
        self._replacements[id(original)] = original, wrapper
        self._replacements[id(wrapper)] = wrapper, wrapper

    def _wrapper(self, value: Any) -> Any:
        is_plain = isinstance(value, FunctionType)
        source = origin(value, self._project.path) if is_plain or is_compiled(value) else None
        if source is None or inspect.iscoroutinefunction(source) or inspect.isasyncgenfunction(source):
            return value
        key = source.__code__, source.__code__.co_filename
        if key not in self._functions:
            self._functions[key] = Function(source, self._project)
        handler = functools.partial(self._around, self._functions[key], value)
        return mirror(value, handler) if is_plain else WatchedJit(value, handler)

    def replace(self, module: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
        """Replaces a library's function, also in the project's modules that are wrapped from now on."""
        if (original := vars(module).get(name)) is not None:
            replacement = functools.wraps(original)(make(original))
            self._remember(original, replacement)
            setattr(module, name, replacement)

    def watch_transformations(self, module: Any, *names: str) -> None:
        """Wraps the functions that `jit` and its like return, as there are no values to see inside them."""

        def watching(transform: Any) -> Callable[..., Any]:
            def transformed(*args: Any, **kwargs: Any) -> Any:
                made = transform(*args, **kwargs)
                return (
                    self._wrapper(made) if self._project.path(sys._getframe(1).f_code.co_filename) else made
                )

            return transformed

        for name in names:
            self.replace(module, name, watching)


class WatchedJit:
    """Stands in for a compiled function, whose other methods (`lower`, `trace`) are left as they are."""

    def __init__(self, compiled: Any, call: Handler) -> None:
        self.__wrapped__, self._ranksweep_call, self.__doc__ = compiled, call, compiled.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._ranksweep_call(args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()
