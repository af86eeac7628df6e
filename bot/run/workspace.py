"""A scratch copy of the project for each probe process.

Tests write files. In a copy they neither change the user's tree nor meet those of another count.
"""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from bot.analysis.codebase import BaseCodebase, Codebase, EditedCodebase
from bot.analysis.diff import LINK, SUBMODULE, ChangedFile
from bot.analysis.git import GitError, git, git_line, git_names, ignored_names

# Larger files are data, and are linked rather than copied.
MAX_COPIED_BYTES = 8 * 2**20
CACHES = ("__pycache__", ".pytest_cache", ".hypothesis", ".coverage")


class Workspace:
    def __init__(self, codebase: Codebase) -> None:
        self.origin = codebase.root
        self._paths = codebase.paths
        # A base may be that of an edited tree, if only a part of the change is taken back.
        own = codebase.head if isinstance(codebase, BaseCodebase) else codebase
        self._edited = own.edited if isinstance(own, EditedCodebase) else {}
        self._restored: dict[str, ChangedFile] = {}
        self._commit = git_line(self.origin, "rev-parse", "--verify", "--quiet", "HEAD")
        if isinstance(codebase, BaseCodebase):
            self._commit = codebase.commit
            self._restored = {file.old_path: file for file in codebase.diff if file.old_path}
        self._read = cache(codebase.read_or_empty)
        self._ignored = ignored_names(self.origin)
        self._git_folder = self.origin / str(git_line(self.origin, "rev-parse", "--git-common-dir"))

    def copy_to(self, root: Path) -> None:
        root.mkdir()
        for folder in {os.path.dirname(path) for path in self._paths}:
            (root / folder).mkdir(parents=True, exist_ok=True)
        for path in self._paths:
            old = self._restored.get(path)
            if old and old.old_mode == SUBMODULE:
                _check_out(self.origin / old.path, old.old_id, root / path)
            elif old and old.old_mode == LINK:
                (root / path).symlink_to(os.fsdecode(self._read(path)))
            elif old or path in self._edited:
                (root / path).write_bytes(self._read(path))
                (root / path).chmod(0o755)
            else:
                _copy(self.origin / path, root / path)
        # Built extensions, generated files and downloaded data are ignored by git, and tests need them.
        for path in self._ignored:
            link = root / path
            if link.name not in CACHES and link.parent.is_dir() and not os.path.lexists(link):
                link.symlink_to(self.origin / path)
        self._lend_history(root)

    def _lend_history(self, root: Path) -> None:
        """Gives the copy a `.git` with the checkout's objects, as projects ask git for their version."""
        store = root / ".git"
        (store / "objects/info").mkdir(parents=True)
        (store / "refs").mkdir()
        if (tags := self._git_folder / "refs/tags").is_dir():
            shutil.copytree(tags, store / "refs/tags")
        (store / "objects/info/alternates").write_bytes(os.fsencode(self._git_folder / "objects"))
        (store / "HEAD").write_text(f"{self._commit or 'ref: refs/heads/main'}\n")
        for name in ("shallow", "packed-refs", "index"):
            if (self._git_folder / name).is_file():
                shutil.copyfile(self._git_folder / name, store / name)


def _check_out(submodule: Path, commit: str, target: Path) -> None:
    """Writes another commit of a submodule. One that is not checked out stays empty, as in the checkout."""
    target.mkdir()
    if not os.path.lexists(submodule / ".git"):
        return
    try:
        with tempfile.TemporaryDirectory() as folder:
            git(submodule, "read-tree", commit, index=Path(folder, "index"))
            git(submodule, "checkout-index", "--all", f"--prefix={target}/", index=Path(folder, "index"))
        entries = (each.partition("\t") for each in git_names(submodule, "ls-tree", "-rz", commit))
        for fields, _, path in (each for each in entries if each[0].startswith(SUBMODULE)):
            (target / path).rmdir()
            _check_out(submodule / path, fields.split()[2], target / path)
    except GitError as error:
        raise OSError(f"the submodule {submodule.name} lacks the base's commit: {error}") from None


def _copy(source: Path, target: Path) -> None:
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
    elif source.is_dir():
        ignore = shutil.ignore_patterns(".git", *CACHES)
        shutil.copytree(source, target, symlinks=True, ignore=ignore, dirs_exist_ok=True)
    elif not source.is_file():
        return
    elif source.stat().st_size > MAX_COPIED_BYTES:
        target.symlink_to(source)
    else:
        shutil.copy(source, target)
