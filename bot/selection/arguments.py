"""Parses the files, folders and test ids on the command line."""

import os
from dataclasses import dataclass
from pathlib import Path

from bot.analysis.codebase import Codebase
from bot.analysis.folders import above, is_within, join
from bot.analysis.git import git_line
from bot.model import UsageError
from bot.selection.entries import SCRIPT_PREFIX


@dataclass(frozen=True)
class Argument:
    # Relative to the repository's root.
    path: str
    is_folder: bool = False
    # What follows `path::` in a test id.
    name: str = ""

    def python_files(self, head: Codebase) -> list[str]:
        paths = sorted(p for p in head.paths if is_within(p, self.path)) if self.is_folder else [self.path]
        return [path for path in paths if path.endswith(".py") and path in head.paths]


def parse_argument(head: Codebase, text: str, cwd: Path) -> Argument:
    if text.startswith(SCRIPT_PREFIX) and not os.path.exists(cwd / text.partition("::")[0]):
        return Argument(text.partition("::")[0])
    # A finding's command names its test from the root, and should work in any folder.
    if not os.path.exists(cwd / text) and not os.path.exists(cwd / text.partition("::")[0]):
        cwd = head.root
    typed, _, name = (text, "", "") if os.path.exists(cwd / text) else text.partition("::")
    given = cwd / typed
    if not typed or not os.path.exists(given):
        raise UsageError(f"{typed or repr(text)}: no such file or folder")
    is_folder = given.is_dir()
    # git knows a link to a file by the link's own name.
    real = given.resolve() if is_folder else given.parent.resolve() / given.name
    if not real.is_relative_to(head.root) and not (real := real.resolve()).is_relative_to(head.root):
        raise UsageError(f"{typed}: outside the repository {head.root}")
    path = join("", real.relative_to(head.root).as_posix())
    if name and (is_folder or not path.endswith(".py")):
        raise UsageError(f"{text}: a test id starts with a Python file")
    if not head.paths.isdisjoint(above(f"{path}/" if is_folder else path)):
        raise UsageError(f"{typed}: in a submodule; run ranksweep there")
    if is_folder and any(is_within(file, path) for file in head.paths):
        return Argument(path, is_folder=True)
    if path in head.paths:
        return Argument(path, name=name)
    if not is_folder or git_line(head.root, "check-ignore", "--", f"./{path}"):
        raise UsageError(f"{typed}: git ignores it, so it is no part of the review")
    return Argument(path, is_folder=True)
