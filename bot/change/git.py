"""Questions to git. None of them writes to the repository."""

import os
import subprocess
from pathlib import Path

from bot.model import UsageError


class GitError(Exception):
    pass


def git(folder: Path, *args: str, stdin: bytes = b"") -> bytes:
    # Without this variable `git diff` refreshes the user's index.
    env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
    done = subprocess.run(["git", *args], cwd=folder, input=stdin, capture_output=True, env=env)
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def git_line(folder: Path, *args: str) -> str | None:
    """The answer to a question that may have none."""
    try:
        return os.fsdecode(git(folder, *args)).removesuffix("\n")
    except GitError:
        return None


def git_names(folder: Path, *args: str) -> list[str]:
    """The fields of a command that was given `-z`."""
    return os.fsdecode(git(folder, *args)).split("\0")[:-1]


def find_root(folder: Path) -> Path:
    try:
        return Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError as error:
        raise UsageError(f"ranksweep runs in a git checkout: {error}") from None


def commit(root: Path, ref: str) -> str | None:
    return git_line(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def find_base(root: Path, ref: str | None) -> str | None:
    """Where this branch left `ref`, or the default branch. None if there is no such branch."""
    if ref is not None:
        tip = commit(root, ref)
        if tip is None:
            raise UsageError(f"--base {ref}: no such commit")
        # A shallow clone may not reach the fork point.
        return git_line(root, "merge-base", tip, "HEAD") or tip
    for name in ("origin/HEAD", "origin/main", "origin/master", "main", "master"):
        if base := git_line(root, "merge-base", name, "HEAD"):
            return base
    return None
