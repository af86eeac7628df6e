"""Stubs for GPU-only packages that are not installed, so that the modules that import them can load.

A stub allows anything while modules load. Once a test calls into one, the test needs a GPU.
"""

import ast
import builtins
import importlib.util
import inspect
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from .channel import Channel
from .source import syntax_of

_CATCHES_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "Exception")
_OPERATORS = "add sub mul truediv floordiv mod or and".split()  # noqa: SIM905
_COMPARISONS = ("lt", "le", "gt", "ge")


class GpuStubs:
    def __init__(self, packages: Sequence[str], channel: Channel, testing: bool) -> None:
        self._packages, self._project, self._channel = set(packages), channel.project, channel
        self._stubbed: set[str] = set()
        self.testing = testing
        # Last, so that an installed package wins.
        sys.meta_path.append(self)

    def use(self, name: str) -> None:
        if self.testing and not self._is_loading():
            self._channel.needs_gpu(f"it calls {name}, which is not installed")

    def _is_loading(self) -> bool:
        """Whether a module is being imported. A script's top level does not count, as it lasts to the end."""
        tops = (frame for frame in self._project.callers() if frame.f_code.co_name == "<module>")
        innermost = next(self._project.callers(), None)
        return any(frame is innermost or frame.f_globals.get("__name__") != "__main__" for frame in tops)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in self._stubbed:
            if name not in self._packages or not self._is_required(sys._getframe(1)):
                return None
            if not self._stubbed:
                self._hide_from_optional_imports()
            self._stubbed.add(name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["_ranksweep_stubs"] = self

    def _is_required(self, frame: FrameType | None) -> bool:
        """Whether the project imports it with no `except` around. Code with a fallback should take that."""
        while frame and (frame.f_code.co_filename == __file__ or _is_import_machinery(frame)):
            frame = frame.f_back
        if frame is None or not self._project.path(frame.f_code.co_filename):
            return False
        return not any(at.f_lineno in _guarded_lines(at.f_code.co_filename) for at in self._project.callers())

    def _hide_from_optional_imports(self) -> None:
        """Keeps optional imports failing, although the stub is now in `sys.modules`."""
        real_import, real_find = builtins.__import__, importlib.util.find_spec

        def importing(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            package = name.partition(".")[0]
            if not level and package in self._stubbed and globals and not self._is_required(sys._getframe(1)):
                raise ModuleNotFoundError(f"No module named {package!r}", name=package)
            return real_import(name, globals, locals, fromlist, level)

        def find_spec(name: str, package: str | None = None) -> ModuleSpec | None:
            return None if name.partition(".")[0] in self._stubbed else real_find(name, package)

        builtins.__import__, importlib.util.find_spec = importing, find_spec


def _is_import_machinery(frame: FrameType) -> bool:
    # `importlib.util.find_spec` only asks, and is no import.
    module = frame.f_globals.get("__name__", "")
    return module in ("importlib", "importlib._bootstrap", "_frozen_importlib", f"{__package__}.imports")


@cache
def _guarded_lines(filename: str) -> frozenset[int]:
    lines: set[int] = set()
    for node in ast.walk(syntax_of(filename)):
        if isinstance(node, ast.Try):
            caught = [
                ast.unparse(each.type) if each.type else "Exception"
                for each in node.handlers
                if not _reraises(each)
            ]
        elif isinstance(node, ast.With):
            caught = [ast.unparse(item) for item in node.items if "suppress" in ast.unparse(item)]
        else:
            continue
        if any(name in text for text in caught for name in _CATCHES_IMPORT_ERRORS):
            lines.update(range(node.lineno, (node.body[-1].end_lineno or 0) + 1))
    return frozenset(lines)


def _reraises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise)


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return "999.0.0"
        if name.startswith("__"):
            raise AttributeError(name)
        value = _Stub(f"{self.__name__}.{name}", vars(self)["_ranksweep_stubs"])
        setattr(self, name, value)
        return value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Acts as a function, since packages export one under the name of its module."""
        return _Stub(self.__name__, vars(self)["_ranksweep_stubs"])(*args, **kwargs)


class _Stub:
    """A function, class, constant or decorator of a package that is not there."""

    def __init__(self, name: str, stubs: GpuStubs) -> None:
        self._name, self._stubs = name, stubs
        self.__name__ = self.__qualname__ = name.rpartition(".")[2]

    def __repr__(self) -> str:
        return self._name

    def __getattr__(self, name: str) -> Any:
        # pytest looks for marks and fixtures on everything in a module.
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        value = _Stub(f"{self._name}.{name}", self._stubs)
        setattr(self, name, value)
        return value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and (inspect.isfunction(args[0]) or inspect.isclass(args[0])):
            # A profiler's mark leaves a function as it is; a compiler makes it a kernel.
            return self if self._is_compiler() else args[0]
        if not self._is_annotation():
            self._stubs.use(self._name)
        return self

    def _is_compiler(self) -> bool:
        return self.__name__ in ("jit", "fuse", "rawkernel")

    def _is_annotation(self) -> bool:
        """Whether it is a profiler's range, which changes no result."""
        return "nvtx" in self._name.lower()

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        def construct(instance: object, *args: Any, **kwargs: Any) -> None:
            self._stubs.use(self._name)

        return (type(self.__name__, (), {"__init__": construct}),)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __bool__(self) -> bool:
        """Says no to a module that asks whether a feature is there."""
        self._stubs.use(self._name)
        return False

    def __iter__(self) -> Iterator[Any]:
        """Unpacks as `supported, reason = check()`, which is how such packages answer."""
        self._stubs.use(self._name)
        return iter((self, f"{self._name} is not installed"))

    def __getitem__(self, key: object) -> Any:
        return self

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def _operate(self, other: object) -> Any:
        self._stubs.use(self._name)
        return self


for _name in (*_OPERATORS, *(f"r{operator}" for operator in _OPERATORS), *_COMPARISONS):
    setattr(_Stub, f"__{_name}__", _Stub._operate)
