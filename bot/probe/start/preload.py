"""Imports frameworks ahead, and hides them until the project imports them.

They read their settings from the environment as they load. If the project has changed one by the time that it
imports them, the early import will not do, and the parent is told what to set before it tries again.
"""

import copy
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

from ..frameworks import FRAMEWORKS

# These say where temporary files go and how output looks, and change no result.
SCRATCH = frozenset(
    {"TMPDIR", "TEMP", "TMP", "PWD", "HOME", "USER", "LOGNAME", "PYTHONPATH", "TORCHINDUCTOR_CACHE_DIR"}
    | {"LINES", "COLUMNS", "PYTEST_CURRENT_TEST"}
)
# The loader and the interpreter read these before any code runs.
AT_START = ("LD_PRELOAD", "PYTHONHASHSEED", "PYTHONHOME", "PYTHONOPTIMIZE", "PYTHONWARNINGS")
Settings = dict[str, "str | None"]


@dataclass
class _Package:
    modules: dict[str, ModuleType]
    read: Settings
    written: dict[str, str]


class Preloaded:
    def __init__(self) -> None:
        self._at_start = {name: os.environ.get(name) for name in AT_START}
        self._hidden: list[_Package] = []
        self._on_import: Callable[[Iterable[str]], None] = lambda names: None
        self._on_stale: Callable[[Settings], None] = lambda settings: None

    def load(self, modules: Sequence[str]) -> None:
        for package in dict.fromkeys(name.partition(".")[0] for name in modules):
            self._hidden.append(_load(package, [name for name in modules if name.startswith(package)]))

    def hide(self) -> None:
        self._loaded = {name for name in sys.modules if "." not in name} - sys.stdlib_module_names
        for framework in self._hidden:
            for name in framework.modules:
                del sys.modules[name]

    def __bool__(self) -> bool:
        return bool(self._hidden)

    def suits(self, env: Mapping[str, str]) -> bool:
        """Whether a fork can stand for a new interpreter with this environment."""
        wanted = [self._at_start, *(framework.read for framework in self._hidden)]
        return bool(self) and not any(_changed(settings, env) for settings in wanted)

    def is_shadowed(self, folders: Sequence[str], origin: str) -> bool:
        """Whether the project has its own version of something that was loaded."""
        modules = [module for framework in self._hidden for module in framework.modules.values()]
        files = (str(vars(module).get("__file__")) for module in [*modules, *sys.modules.values()] if module)
        probe = os.path.dirname(os.path.dirname(__file__))
        outside = (probe, os.path.join(sys.base_prefix, "lib"))
        inside = (file for file in files if file.startswith(origin + os.sep) and not file.startswith(outside))
        own = (f"{at}/{name}" for at in folders for name in (*self._loaded, "sitecustomize"))
        return any("site-packages" not in file for file in inside) or any(
            os.path.exists(f"{path}.py") or os.path.exists(f"{path}/__init__.py") for path in own
        )

    def install(
        self, on_import: Callable[[Iterable[str]], None], on_stale: Callable[[Settings], None]
    ) -> None:
        self._on_import, self._on_stale = on_import, on_stale
        sys.meta_path.insert(0, self)
        # Forks must not share their random numbers, or no test would ever look flaky.
        if random := sys.modules.get("numpy.random"):
            random.seed()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        module = next((each.modules[name] for each in self._hidden if name in each.modules), None)
        if module is None or module.__spec__ is None:
            return None
        spec = copy.copy(module.__spec__)
        spec.loader = _Revealing(spec.loader, self._reveal)  # type: ignore[assignment]
        return spec

    def _reveal(self, name: str) -> None:
        framework = next(each for each in self._hidden if name in each.modules)
        self._hidden.remove(framework)
        if changed := _changed(framework.read, os.environ):
            self._on_stale(changed)
        os.environ.update(framework.written)
        sys.modules.update(framework.modules)
        if (owner := FRAMEWORKS.get(name.partition(".")[0])) and (generator := owner.default_generator()):
            generator.seed()
        self._on_import(framework.modules)


class _Revealing:
    """A loader that puts the hidden modules into `sys.modules`, from where Python then takes them."""

    def __init__(self, original: object, reveal: Callable[[str], None]) -> None:
        self._original, self._reveal = original, reveal

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self._reveal(module.__name__)


def _load(package: str, modules: Sequence[str]) -> _Package:
    before, read = dict(os.environ), set()
    lookup = type(os.environ).__getitem__

    def reading(environ: Any, name: str) -> str:
        # `os.environb` has the same class.
        read.add(os.fsdecode(name))
        return lookup(environ, name)

    # The project's own import will fail in the same way, and say why.
    with mock.patch.object(type(os.environ), "__getitem__", reading), suppress(ImportError):
        for name in (*modules, *(FRAMEWORKS[package].loaded_lazily if package in FRAMEWORKS else ())):
            importlib.import_module(name)
    written = {name: value for name, value in os.environ.items() if before.get(name) != value}
    for name in written:
        del os.environ[name]
    os.environ.update(before)
    # A companion such as jaxlib goes with its package.
    ours = {name: module for name, module in sys.modules.items() if name.startswith(package)}
    return _Package(
        modules=ours,
        read={name: before.get(name) for name in read - SCRATCH},
        written={name: value for name, value in written.items() if name not in SCRATCH},
    )


def _changed(settings: Settings, env: Mapping[str, str]) -> Settings:
    return {name: env.get(name) for name, value in settings.items() if env.get(name) != value}
