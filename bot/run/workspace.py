"""A scratch copy of the project for each probe process.

Tests write files. In a copy they neither change the user's tree nor meet those of another count.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bot.analysis.codebase import BaseCodebase, Codebase, EditedCodebase, Unreadable
from bot.analysis.git import git_line, git_names

# Larger files are data, and are linked rather than copied.
MAX_COPIED_BYTES = 8 * 2**20
_CACHES = ("__pycache__", ".pytest_cache", ".hypothesis", ".coverage")


class Workspace:
    def __init__(self, codebase: Codebase) -> None:
        self.origin = codebase.root
        self._paths = codebase.paths
        self._restored: dict[str, bytes] = {}
        self._commit = git_line(self.origin, "rev-parse", "--verify", "--quiet", "HEAD")
        if isinstance(codebase, BaseCodebase):
            self._commit = codebase.commit
            self._restored = dict(_blobs(codebase))
        elif isinstance(codebase, EditedCodebase):
            self._restored = dict(codebase.edited)
        self._ignored = git_names(
            self.origin, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        )
        self._git_folder = self.origin / str(git_line(self.origin, "rev-parse", "--git-common-dir"))

    def copy_to(self, root: Path) -> None:
        root.mkdir()
        for folder in {os.path.dirname(path) for path in self._paths}:
            (root / folder).mkdir(parents=True, exist_ok=True)
        for path in self._paths:
            if path in self._restored:
                (root / path).write_bytes(self._restored[path])
                (root / path).chmod(0o755)
            else:
                _copy(self.origin / path, root / path)
        # Built extensions, generated files and downloaded data are ignored by git, and tests need them.
        for path in self._ignored:
            link = root / path
            if link.name not in _CACHES and link.parent.is_dir() and not os.path.lexists(link):
                link.symlink_to(self.origin / path)
        self._lend_history(root)

    def _lend_history(self, root: Path) -> None:
        """Gives the copy a `.git` with the checkout's objects, as projects ask git for their version."""
        store = root / ".git"
        (store / "objects/info").mkdir(parents=True)
        (store / "refs").mkdir()
        (store / "objects/info/alternates").write_bytes(os.fsencode(self._git_folder / "objects"))
        (store / "HEAD").write_text(f"{self._commit or 'ref: refs/heads/main'}\n")
        for name in ("shallow", "packed-refs", "index"):
            if (self._git_folder / name).is_file():
                shutil.copyfile(self._git_folder / name, store / name)


def _blobs(base: BaseCodebase) -> Iterator[tuple[str, bytes]]:
    for path in base.restored:
        # A submodule has no blob, and stays as the working tree has it.
        with suppress(Unreadable):
            yield path, base.read(path)


def _copy(source: Path, target: Path) -> None:
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
    elif source.is_dir():
        ignore = shutil.ignore_patterns(".git", *_CACHES)
        shutil.copytree(source, target, symlinks=True, ignore=ignore, dirs_exist_ok=True)
    elif not source.is_file():
        return
    elif source.stat().st_size > MAX_COPIED_BYTES:
        target.symlink_to(source)
    else:
        shutil.copy(source, target)
