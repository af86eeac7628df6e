"""Stamps the files of the checkout, and those around it. A stamp changes when its file does."""

import hashlib
import os
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from bot.analysis.cache import digest
from bot.analysis.codebase import Codebase
from bot.analysis.git import git_names
from bot.run.workspace import MAX_COPIED_BYTES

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
