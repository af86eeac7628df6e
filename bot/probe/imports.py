"""Hooks on the import system. Nothing is imported early: that would lose settings made in conftest.py."""

import _imp
import copy
import hashlib
import importlib.util
import marshal
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType, ModuleType

from .own_packages import OwnPackages
from .protocol import ProbeJob
from .rewriting import Rewriter
from .store import Store


class Imports:
    """Announces modules as they load, and keeps an installed copy of the project from running."""

    def __init__(self, job: ProbeJob, store: Store | None, rewriter: Rewriter) -> None:
        self._root, self._origin, self._store = job.root, job.origin, store
        self._rewriter = rewriter
        self._own = OwnPackages(job.root, job.packages)
        self._named: dict[str, list[Callable[[ModuleType], object]]] = {}
        # Called with each module that loads from the scratch copy.
        self.on_project_module: Callable[[ModuleType], None] | None = None

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        moved = [self._in_copy(entry) for entry in sys.path]
        # Child processes have no hook, and find the copy through the variable.
        inherited = [new for old, new in zip(sys.path, moved, strict=True) if old != new]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *inherited]))
        sys.path[:] = moved

    def after(self, name: str, callback: Callable[[ModuleType], object]) -> None:
        """Calls back once the module is imported, or at once if it is."""
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._named.setdefault(name, []).append(callback)

    def announce(self, names: Iterable[str]) -> None:
        """Runs the callbacks for modules that were preloaded, and so came through no loader."""
        for name in [name for name in names if name in self._named]:
            for callback in self._named.pop(name):
                callback(sys.modules[name])

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = self._own.in_place_of(name, next(filter(None, specs), None))
        if spec is None or type(spec.loader) is not SourceFileLoader or not spec.origin:
            return spec
        file = self._in_copy(spec.origin)
        if file != spec.origin:
            spec = importlib.util.spec_from_file_location(name, file) or spec
        callbacks = list(self._named.get(name, ()))
        if self.on_project_module and file.startswith(self._root):
            callbacks.append(self.on_project_module)
        store = self._store if file.startswith(self._root) else None
        if not callbacks and not store:
            return spec
        return _with_loader(spec, callbacks, store, bool(store and self._rewriter.rewrites(file)))

    def _in_copy(self, path: str) -> str:
        if "site-packages" in path or not os.path.isabs(path):
            return path
        real = os.path.realpath(path) + os.sep
        # The interpreter, or the probe itself, may live inside the checkout.
        outside = (self._root, os.path.join(sys.base_prefix, "lib"), os.path.dirname(__file__))
        if not real.startswith(self._origin + os.sep) or real.startswith(outside):
            return path
        return os.path.normpath(self._root + real[len(self._origin) :])


def _with_loader(
    spec: ModuleSpec,
    callbacks: Sequence[Callable[[ModuleType], object]],
    store: Store | None,
    is_rewritten: bool,
) -> ModuleSpec:
    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType | None:
            """Takes bytecode from the review's store, since each scratch copy starts with none."""
            if store is None:
                return super().get_code(fullname)
            source = self.get_data(self.path)
            # Its bytecode is this job's alone, and Python would write it into a tree that forks share.
            if is_rewritten:
                return self.source_to_code(source, self.path)
            key = hashlib.sha256(b"%s%d%s" % (MAGIC_NUMBER, sys.flags.optimize, source)).hexdigest()
            if saved := store.read(key):
                code: CodeType = marshal.loads(saved)
                _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]
            else:
                code = self.source_to_code(source, self.path)
                store.write(key, marshal.dumps(code))
            return code

        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            for callback in callbacks:
                callback(module)

    spec = copy.copy(spec)
    spec.loader = Loader(spec.name, str(spec.origin))
    return spec
