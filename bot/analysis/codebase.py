"""The project's files, as the working tree or the base commit has them."""

import ast
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar, TypeVarTuple, cast

from bot.analysis.cache import digest
from bot.analysis.diff import LINK, ChangedFile
from bot.analysis.folders import basename, parent
from bot.analysis.git import GitError, blobs, git, git_names, untracked_names
from bot.analysis.memo import Memo
from bot.analysis.parser import parse
from bot.analysis.syntax import Def, def_around
from bot.model import Location

MAX_SOURCE_BYTES = 2 * 2**20

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")


class Unreadable(Exception):
    """A file cannot be read or parsed. The message says why."""


class Codebase:
    """The working tree: tracked files and untracked ones that git does not ignore."""

    def __init__(self, root: Path, memo: Memo | None = None) -> None:
        self.root = root.resolve()
        self.memo = memo or Memo()
        self._prefix = os.path.join(self.root, "")
        self._contents: dict[str, bytes] = {}
        self._stamps: dict[str, str] = {}
        self._trees: dict[str, ast.Module | str] = {}
        self._is_exact: dict[str, bool] = {}
        self._shared: dict[object, Any] = {}
        self._real_folder = cache(lambda folder: os.path.realpath(self.root / folder, strict=True))
        self._lines = lru_cache(maxsize=16)(lambda path: self.read_or_empty(path).splitlines())

    def shared(self, make: Callable[[Self, *_Args], _T], *arguments: *_Args) -> _T:
        """Returns `make(self, *arguments)`, such as these files' `Program`, and builds it only once."""
        if (key := (make, arguments)) not in self._shared:
            self._shared[key] = make(self, *arguments)
        return cast(_T, self._shared[key])

    @cached_property
    def untracked(self) -> list[str]:
        return untracked_names(self.root)

    @cached_property
    def paths(self) -> frozenset[str]:
        """Relative to the root, with forward slashes. A submodule is one entry."""
        names, root = [*git_names(self.root, "ls-files", "-z"), *self.untracked], str(self.root)
        return frozenset(name.rstrip("/") for name in names if os.access(f"{root}/{name}", os.F_OK))

    @cached_property
    def sources(self) -> Mapping[str, bytes]:
        """The Python files that can be read, in the order of their paths."""
        contents = {}
        for path in sorted(path for path in self.paths if path.endswith(".py")):
            with suppress(Unreadable):
                contents[path] = self.read(path)
        return contents

    @property
    def top_folders(self) -> list[str]:
        """Those with Python files. They tell one repository from another, wherever it is checked out."""
        return sorted({path.partition("/")[0] for path in self.sources if "/" in path})

    @cached_property
    def by_basename(self) -> Mapping[str, Sequence[str]]:
        found = defaultdict(list)
        for path in sorted(self.paths):
            found[basename(path)].append(path)
        return dict(found)

    @property
    def links(self) -> set[str]:
        """The symbolic links. Git's index spares a look at every file."""
        entries = (each.partition("\t") for each in git_names(self.root, "ls-files", "-sz"))
        tracked = (path for fields, _, path in entries if fields.startswith(LINK))
        return {path for path in (*tracked, *self.untracked) if os.path.islink(self.root / path)}

    def read(self, path: str) -> bytes:
        """Returns a file's bytes. A Python file is read only once, so an edit during a check is not seen."""
        if path not in self._contents and path.endswith(".py"):
            self._contents[path] = self._from_disk(path)
        return self._contents[path] if path in self._contents else self._from_disk(path)

    def read_or_empty(self, path: str) -> bytes:
        try:
            return self.read(path)
        except Unreadable:
            return b""

    def stamp(self, path: str) -> str:
        """A hash of the file's contents. Empty if the file is missing or unreadable."""
        if path not in self._stamps:
            self._stamps[path] = ""
            with suppress(Unreadable):
                self._stamps[path] = digest(self.read(path))[:32] if path in self.paths else ""
        return self._stamps[path]

    def _from_disk(self, path: str) -> bytes:
        try:
            # Selection reads every source file, and resolving each path would take longer than the reading.
            real = f"{self._real_folder(parent(path))}/{basename(path)}"
            if stat.S_ISLNK((status := os.lstat(real)).st_mode):
                status = os.stat(real := os.path.realpath(real, strict=True))
            if not real.startswith(self._prefix):
                raise Unreadable("it links to a file outside the repository")
            if status.st_size > MAX_SOURCE_BYTES:
                raise Unreadable(f"it is larger than {MAX_SOURCE_BYTES >> 20} MiB")
            # A file object would make three more system calls.
            file = os.open(real, os.O_RDONLY)
            try:
                return os.read(file, status.st_size)
            finally:
                os.close(file)
        except OSError as error:
            raise Unreadable(error.strerror) from None
        except ValueError:
            raise Unreadable("no file can have such a name") from None

    def tree(self, path: str) -> ast.Module:
        """Parses a file. The tree is shared, and must not be modified."""
        if path not in self._trees:
            try:
                self._trees[path], self._is_exact[path] = parse(self.read(path))
            except SyntaxError as error:
                self._trees[path] = f"SyntaxError at line {error.lineno}: {error.msg}"
            except (ValueError, RecursionError, MemoryError) as error:
                raise Unreadable(f"it does not parse: {str(error) or 'nested too deeply'}") from None
        if isinstance(tree := self._trees[path], str):
            raise Unreadable(tree)
        return tree

    def tree_or_empty(self, path: str) -> ast.Module:
        try:
            return self.tree(path)
        except Unreadable:
            return ast.Module([], [])

    def function_at(self, place: Location) -> Def | None:
        return def_around(self.tree_or_empty(place.path), place.line)

    def exact_tree(self, path: str) -> ast.Module:
        """Like `tree`, but refuses a file whose newer syntax was rewritten, as that can hide a change."""
        tree = Codebase.tree(self, path)
        if not self._is_exact[path]:
            raise Unreadable("its syntax is newer than ranksweep's own Python")
        return tree

    def has_syntax_error(self, path: str) -> bool:
        """Whether the parser rejects the file: it is broken, or uses syntax that ranksweep does not know."""
        with suppress(Unreadable):
            Codebase.tree(self, path)
        return isinstance(self._trees.get(path), str)

    def line(self, path: str, number: int) -> str:
        """The text of a line, or nothing where there is no such line."""
        lines = self._lines(path)
        return lines[number - 1].decode("utf-8-sig", "replace") if 1 <= number <= len(lines) else ""


class EditedCodebase(Codebase):
    """The working tree with other contents in some of its files. Nothing is written."""

    def __init__(self, head: Codebase, edited: Mapping[str, bytes]) -> None:
        super().__init__(head.root)
        self.head, self.edited = head, edited
        self.paths = head.paths

    def read(self, path: str) -> bytes:
        return self.edited[path] if path in self.edited else self.head.read(path)

    def tree(self, path: str) -> ast.Module:
        return super().tree(path) if path in self.edited else self.head.tree(path)


class BaseCodebase(Codebase):
    """The base commit, as the working tree with the change undone."""

    def __init__(self, head: Codebase, commit: str, diff: Sequence[ChangedFile]) -> None:
        super().__init__(head.root, head.memo)
        self.head = head
        self.commit = commit
        self.diff = diff
        self.restored = frozenset(file.old_path for file in diff if file.old_path)
        self._old_paths = {file.path: file.old_path for file in diff}

    @cached_property
    def paths(self) -> frozenset[str]:
        return self.head.paths - self._old_paths.keys() | self.restored

    def old_path(self, path: str) -> str | None:
        return self._old_paths.get(path, path)

    def read(self, path: str) -> bytes:
        if path not in self.paths:
            raise Unreadable("the base commit has no such file")
        if path not in self.restored:
            return self.head.read(path)
        try:
            if path.endswith(".py") and path in self._restored_sources:
                return self._restored_sources[path]
            return git(self.root, "cat-file", "blob", f"{self.commit}:{path}")
        except GitError as error:
            raise Unreadable(str(error)) from None

    def tree(self, path: str) -> ast.Module:
        return self.head.tree(path) if self._is_unchanged(path) else super().tree(path)

    def stamp(self, path: str) -> str:
        return self.head.stamp(path) if self._is_unchanged(path) else super().stamp(path)

    def _is_unchanged(self, path: str) -> bool:
        return path in self.paths and path not in self.restored

    @cached_property
    def _restored_sources(self) -> dict[str, bytes]:
        return blobs(self.root, self.commit, (path for path in self.restored if path.endswith(".py")))
