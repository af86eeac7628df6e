"""Read-only queries to git."""

import io
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bot.model import UsageError

_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


class GitError(Exception):
    pass


def git(folder: Path, *args: str, index: Path | None = None, given: bytes = b"") -> bytes:
    # GIT_DIFF_OPTS would override `-U0`.
    env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_DIFF_OPTS": ""}
    env |= {"GIT_INDEX_FILE": str(index)} if index else {}
    done = subprocess.run(["git", *args], cwd=folder, input=given, capture_output=True, env=env)
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def git_line(folder: Path, *args: str) -> str | None:
    """Returns a command's one line of output, or None if the command fails."""
    try:
        return os.fsdecode(git(folder, *args)).removesuffix("\n")
    except GitError:
        return None


def git_names(folder: Path, *args: str, index: Path | None = None) -> list[str]:
    return os.fsdecode(git(folder, *args, index=index)).split("\0")[:-1]


@contextmanager
def spare_index(root: Path) -> Iterator[Path]:
    """Yields a copy of the index. `git diff` rewrites the one it reads, whatever GIT_OPTIONAL_LOCKS says."""
    original = root / os.fsdecode(git(root, "rev-parse", "--git-path", "index")).removesuffix("\n")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "index")
        if original.exists():
            # git compares the index's own time with those of the files.
            shutil.copy2(original, copy)
        yield copy


def untracked_names(root: Path) -> list[str]:
    """Lists the files that git neither tracks nor ignores, apart from those in virtual environments."""
    names = git_names(root, "ls-files", "-z", "--others", "--exclude-standard")
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg"))
    return [name for name in names if not name.startswith(environments)]


def ignored_names(root: Path) -> list[str]:
    """Lists what git ignores. A folder stands for all that is in it."""
    return git_names(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def find_root(folder: Path) -> Path:
    try:
        return Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError as error:
        raise UsageError(f"ranksweep runs in a git checkout: {error}") from None


def commit(root: Path, ref: str) -> str | None:
    return git_line(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def is_shallow(root: Path) -> bool:
    return git_line(root, "rev-parse", "--is-shallow-repository") == "true"


def blobs(root: Path, commit: str, paths: Iterable[str]) -> dict[str, bytes]:
    """Reads many files of a commit in one call. Missing files and names with a line break are left out."""
    asked = [path for path in paths if "\n" not in path and "\r" not in path]
    names = b"".join(os.fsencode(f"{commit}:{path}\n") for path in asked)
    answer = io.BytesIO(git(root, "cat-file", "--batch=%(objecttype) %(objectsize)", given=names))
    found: dict[str, bytes] = {}
    for path in asked:
        kind, _, size = answer.readline().strip().rpartition(b" ")
        if size.isdigit():
            content = answer.read(int(size) + 1)[:-1]
            found |= {path: content} if kind == b"blob" else {}
    return found


def find_base(root: Path, ref: str | None) -> str | None:
    """Finds the commit where this branch left `ref` or, by default, the default branch if there is one."""
    if ref is not None:
        tip = commit(root, ref)
        if tip is None:
            raise UsageError(f"--base {ref}: no such commit")
        # A shallow clone may not reach the fork point.
        return git_line(root, "merge-base", tip, "HEAD") or tip
    names = "".join(f"{name}^{{commit}}\n" for name in ("HEAD", *_DEFAULT_BRANCHES)).encode()
    head, *tips = git(root, "cat-file", "--batch-check=%(objectname)", given=names).decode().splitlines()
    # For an unknown name git prints "<name> missing".
    for tip in filter(str.isalnum, tips):
        if base := tip if tip == head else git_line(root, "merge-base", tip, "HEAD"):
            return base
    return None
