"""The project's files, as the working tree or the base commit has them."""

import ast
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from bot.change.diff import ChangedFile
from bot.change.git import GitError, git, git_names, untracked_names

MAX_SOURCE_BYTES = 2 * 2**20


class Unreadable(Exception):
    """A file cannot be read or parsed. The message says why."""


class Codebase:
    """The working tree: tracked files and untracked ones that git does not ignore."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._trees: dict[str, ast.Module] = {}

    @cached_property
    def paths(self) -> frozenset[str]:
        """Relative to the root, with forward slashes. A submodule is one entry."""
        names = [*git_names(self.root, "ls-files", "-z"), *untracked_names(self.root)]
        return frozenset(name.rstrip("/") for name in names if os.path.exists(f"{self.root}/{name}"))

    def read(self, path: str) -> bytes:
        try:
            # Selection reads every source file, and pathlib would take longer than the reading.
            real = os.path.realpath(os.path.join(self.root, path), strict=True)
            if not real.startswith(os.path.join(self.root, "")):
                raise Unreadable("it links to a file outside the repository")
            if os.path.getsize(real) > MAX_SOURCE_BYTES:
                raise Unreadable(f"it is larger than {MAX_SOURCE_BYTES >> 20} MiB")
            with open(real, "rb", buffering=0) as file:
                return file.read()
        except OSError as error:
            raise Unreadable(error.strerror) from None
        except ValueError:
            raise Unreadable("no file can have such a name") from None

    def tree(self, path: str) -> ast.Module:
        if path not in self._trees:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._trees[path] = ast.parse(self.read(path), path)
            except SyntaxError as error:
                raise Unreadable(f"SyntaxError at line {error.lineno}: {error.msg}") from None
            except (ValueError, RecursionError, MemoryError) as error:
                raise Unreadable(f"it does not parse: {str(error) or 'nested too deeply'}") from None
        return self._trees[path]

    def line(self, path: str, number: int) -> str:
        """The text of a line, or nothing where there is no such line."""
        try:
            lines = self.read(path).splitlines()
        except Unreadable:
            return ""
        return lines[number - 1].decode("utf-8-sig", "replace") if 1 <= number <= len(lines) else ""


class EditedCodebase(Codebase):
    """The working tree with other contents in some of its files. Nothing is written."""

    def __init__(self, head: Codebase, edited: Mapping[str, bytes]) -> None:
        super().__init__(head.root)
        self.head, self.edited = head, edited

    @cached_property
    def paths(self) -> frozenset[str]:
        return self.head.paths

    def read(self, path: str) -> bytes:
        return self.edited[path] if path in self.edited else self.head.read(path)


class BaseCodebase(Codebase):
    """The base commit, as the working tree with the change undone."""

    def __init__(self, head: Codebase, commit: str, change: Sequence[ChangedFile]) -> None:
        super().__init__(head.root)
        self.head = head
        self.commit = commit
        self.change = change
        self.restored = frozenset(file.old_path for file in change if file.old_path)
        self._old_paths = {file.path: file.old_path for file in change}

    @cached_property
    def paths(self) -> frozenset[str]:
        return self.head.paths - self._old_paths.keys() | self.restored

    def old_path(self, path: str) -> str | None:
        """What the base calls a file of the working tree; None if the file is new."""
        return self._old_paths.get(path, path)

    def read(self, path: str) -> bytes:
        if path not in self.paths:
            raise Unreadable("the base commit has no such file")
        if path not in self.restored:
            return self.head.read(path)
        try:
            return git(self.root, "cat-file", "blob", f"{self.commit}:{path}")
        except GitError as error:
            raise Unreadable(str(error)) from None
