"""Stamps the files of the checkout, and those around it. A stamp changes when its file does."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from bot.analysis.cache import digest
from bot.analysis.codebase import Codebase
from bot.analysis.folders import basename
from bot.analysis.git import git_names, ignored_names
from bot.run.workspace import CACHES, MAX_COPIED_BYTES

# An ignored folder with more files than this cannot be watched, and so has a stamp that never matches.
MAX_IGNORED_FILES = 20_000
TOO_LARGE = "too large"
# In a path, or in an import.
_NAMING = rb"""(?m)(["'/]\.?|^[ \t]*(from|import) [\w., ]*)\b%s(["'/.]|[ \t,]|$)"""
_INSTALLED = (".dist-info", ".pth")


def stamp(path: str | Path) -> str:
    """Stamps a folder by its names, as its time changes with each sandbox and with any new bytecode."""
    try:
        if os.path.isdir(path):
            names = sorted(set(os.listdir(path)) - {"__pycache__"})
            installed = [
                os.lstat(f"{path}/{name}").st_mtime_ns for name in names if name.endswith(_INSTALLED)
            ]
            return digest(repr((names, installed)).encode())
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


class CheckoutState:
    def __init__(self, codebase: Codebase) -> None:
        self._codebase = codebase
        self.read = cache(self._read)
        self.stamp = cache(self._stamp)
        self._stamp_all = cache(self._stamp_recursively)

    @cached_property
    def files(self) -> dict[str, str]:
        """Each file's stamp, which is git's hash of it, the same before and after its commit."""
        root = self._codebase.root
        entries = (entry.partition("\t") for entry in git_names(root, "ls-files", "-z", "--stage"))
        staged = {path: fields.split()[1] for fields, _, path in entries}
        changed = set(git_names(root, "ls-files", "-z", "--modified"))
        paths = sorted(self._codebase.paths)
        return {
            path: staged[path] if path in staged and path not in changed else self.stamp(path)
            for path in paths
        }

    def status(self, path: str) -> str:
        """Stamps a path that was asked about. Of a folder or a module, only that it is there counts."""
        file = self._codebase.root / path
        if os.path.isdir(file) or path.endswith(".py"):
            return str(os.path.exists(file))
        return stamp(path) if os.path.isabs(path) else self.stamp(path)

    def ignored_named_in(self, code: Sequence[bytes]) -> dict[str, str]:
        """Stamps what git ignores and the code names: a built library, a program, downloaded data."""
        stems = {path: os.fsencode(basename(path).lstrip(".").partition(".")[0]) for path in self._ignored}
        named = {
            stem
            for stem in set(stems.values())
            if any(stem in text and re.search(_NAMING % re.escape(stem), text) for text in code)
        }
        return {path: self._stamp_all(path) for path, stem in stems.items() if stem in named}

    @cached_property
    def _ignored(self) -> list[str]:
        root, names = self._codebase.root, (name.rstrip("/") for name in ignored_names(self._codebase.root))
        kept = (name for name in names if basename(name) not in CACHES)
        # What is installed in an environment is stamped with the interpreter's path.
        return [name for name in kept if not os.path.exists(root / name / "pyvenv.cfg")]

    def _stamp_recursively(self, path: str) -> str:
        top = self._codebase.root / path
        walk = ((at, names) for at, _, names in os.walk(top) if basename(at) not in CACHES)
        files = list(islice((f"{at}/{name}" for at, names in walk for name in names), MAX_IGNORED_FILES))
        stamps = [(file.removeprefix(str(top)), stamp(file)) for file in (str(top), *sorted(files))]
        return TOO_LARGE if len(files) == MAX_IGNORED_FILES else digest(ascii(stamps).encode())

    def _read(self, path: str) -> bytes | None:
        """Gives None if it is no plain file, or too large to read each time."""
        file = self._codebase.root / path
        with suppress(OSError, ValueError):
            if file.is_file() and file.stat().st_size <= MAX_COPIED_BYTES:
                return file.read_bytes()
        return None

    def _stamp(self, path: str) -> str:
        data = self.read(path)
        if data is None:
            file = self._codebase.root / path
            return "folder" if os.path.isdir(file) else stamp(file)
        return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()
