"""Reports the code and files that a process depends on, so that the cache can invalidate its results."""

import inspect
import os
import pathlib
import re
import sys
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

from .audit import COMMANDS, on_audit
from .channel import Channel
from .coverage import Coverage
from .patching import around
from .project import is_ours, module_of
from .protocol import DependencyKind, DependsOn, ProbeJob, ProcessEnded

# These modules load, list or quote the project's code, and no result depends on its text.
_LOADERS = ("importlib", "_frozen_importlib", "_pytest", "tokenize", "linecache")
_PASSING_ON = ("pathlib", "os", "genericpath", "posixpath", "glob", "inspect")
_PYTHON = re.compile(r"^(\S*/)?(python[\d.]*|torchrun|accelerate|deepspeed|pytest)$")
_IGNORES_PATH = re.compile(r"'-[a-zA-Z]?[IES]'")
# These compile a function's bytecode, and never call it.
_COMPILERS = {"numba", "taichi"}


class DependencyTracker:
    def __init__(self, job: ProbeJob, channel: Channel) -> None:
        self._project, self._channel, self._root = channel.project, channel, job.root + os.sep
        self._coverage = Coverage()
        self._told: set[tuple[str, str]] = set()
        own = os.path.dirname(os.path.dirname(job.root)), os.path.dirname(__file__)
        self._unwatched = ("/proc/", "/sys/", "/dev/", os.path.dirname(os.__file__), *own)
        on_audit(self._executing, "exec")
        on_audit(self._opening, "open")
        on_audit(lambda args: self._use("folder", args[0] or "."), "os.listdir", "os.scandir")
        on_audit(lambda args: self._tell_of("file", args[1]) if args[1] else None, "import")
        on_audit(self._starting, *COMMANDS)
        on_audit(self._opening_database, "sqlite3.connect")
        on_audit(self._connecting, "socket.connect")

        # These have no audit event. `os.path.exists` and its like call them.
        stat, access = os.stat, os.access
        around(os, "stat", "access")(self._asking)
        for supporting in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            supporting.update(new for old, new in ((stat, os.stat), (access, os.access)) if old in supporting)
        around(os.path, "lexists")(self._asking)
        # Python 3.10's pathlib has taken its own reference.
        if accessor := getattr(pathlib, "_normal_accessor", None):
            accessor.stat = os.stat

        @around(inspect, "findsource")
        def finding(find: Any, thing: Any) -> Any:
            """Depends on a function's whole text, as a compiler that reads the source does."""
            if not _is_by_loader(sys._getframe()):
                self._tell_of("file", inspect.getfile(thing))
            return find(thing)

    def begin(self) -> None:
        """Says that the project's code begins to run. Unless `end` follows, any function may have run."""
        self._tell("process", str(os.getpid()))

    def end(self) -> None:
        # These show which packages are installed.
        for path in (sys.executable, *sys.path):
            if isinstance(path, str) and not os.path.abspath(path).startswith(self._unwatched):
                self._tell("outside", os.path.realpath(path))
        for library in self._libraries:
            self._tell_of("file", library)
        ran = None if sys.modules.keys() & _COMPILERS else self._coverage.ran()
        packages = frozenset(name.partition(".")[0] for name in sys.modules.copy())
        self._channel.send(ProcessEnded(str(os.getpid()), ran, packages))

    @property
    def _libraries(self) -> set[str]:
        """The mapped files: native libraries, with those that they load themselves."""
        with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
            mapped = {line.rstrip("\n").split(None, 5)[-1] for line in maps}
            return {name for name in mapped if name.startswith("/") and not name.endswith("(deleted)")}
        return set()

    def _starting(self, args: tuple[Any, ...]) -> None:
        """Another Python has the probe. Of any other program that the project starts, nothing is seen."""
        has_probe = _PYTHON.search(os.fsdecode(args[0])) and not _IGNORES_PATH.search(str(args[1:2]))
        self._tell("command", "python" if has_probe else "")
        if not has_probe and self._is_by_project() and not _chooses_tests_by_git(args[0]):
            self._tell("unseen", "a program")

    def _connecting(self, args: tuple[Any, ...]) -> None:
        if self._is_by_project():
            self._tell("unseen", "a server")

    def _is_by_project(self) -> bool:
        """Whether the project made the call, and not a library that runs `uname` or joins its ranks."""
        frame = sys._getframe()
        while frame.f_back and (is_ours(frame) or _package(frame) in sys.stdlib_module_names):
            if _package(frame) == "multiprocessing":
                return False
            frame = frame.f_back
        return bool(self._project.path(frame.f_code.co_filename))

    def _opening_database(self, args: tuple[Any, ...]) -> None:
        name = os.fsdecode(args[0]).removeprefix("file:").partition("?")[0]
        for file in (name, f"{name}-wal") if name not in ("", ":memory:") else ():
            self._tell_of("file", file)

    def _asking(self, ask: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(path, (str, os.PathLike)) and not _is_by_loader(sys._getframe()):
            self._tell_of("status", os.fsdecode(path))
        return ask(path, *args, **kwargs)

    def _executing(self, args: tuple[Any, ...]) -> None:
        filename = getattr(args[0], "co_filename", "<")
        if not filename.startswith("<") and "site-packages" not in filename:
            if path := self._project.path(filename):
                self._coverage.watch(path, args[0])
            self._tell_of("code", filename)

    def _opening(self, args: tuple[Any, ...]) -> None:
        if not args[2] & (os.O_WRONLY | os.O_TRUNC):
            self._use("file", args[0])

    def _use(self, kind: DependencyKind, path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)) and "site-packages" not in (name := os.fsdecode(path)):
            is_code = kind == "folder" or name.endswith((".py", ".pyc"))
            if not is_code or not _is_by_loader(sys._getframe()):
                self._tell_of(kind, name)

    def _tell_of(self, kind: DependencyKind, name: str) -> None:
        if "site-packages" in name or "\0" in name:
            return
        real = os.path.realpath(name) + os.sep
        if real.startswith(self._root):
            self._tell(kind, real[len(self._root) : -1])
        elif not real.startswith(self._unwatched):
            self._tell("status" if kind == "status" else "outside", real[:-1])

    def _tell(self, kind: DependencyKind, name: str) -> None:
        if (kind, name) not in self._told:
            self._told.add((kind, name))
            self._channel.send(DependsOn(kind, name))


def _chooses_tests_by_git(program: Any) -> bool:
    """Whether a hook asks git which tests are new. That decides if a test runs, and not how it ends."""
    names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
    return os.path.basename(os.fsdecode(program)) == "git" and "pytest_collection_modifyitems" in names


def _is_by_loader(frame: FrameType) -> bool:
    while frame.f_back and (is_ours(frame) or _package(frame) in _PASSING_ON):
        frame = frame.f_back
    return module_of(frame).startswith(_LOADERS)


def _package(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]
