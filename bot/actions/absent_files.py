"""Finds the submodules and LFS files that a runner's checkout lacks."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bot.analysis.diff import SUBMODULE
from bot.analysis.git import GitError, git_names
from bot.diagnose.missing_files import GapWhen, MissingFiles
from bot.policy import Policy
from bot.policy.patterns import matcher

_POINTER = b"version https://git-lfs."
_NO_SUBMODULE = (
    "the runner did not check out this submodule. Set `submodules: true` {}; "
    "or leave it out with the config's own `submodules`"
)
_NO_CONTENT = "the runner did not download this Git LFS file. If a test reads it, set `lfs: true` {}"


def absent_files(
    root: Path, base: str, policy: Policy, where: str = "for the pool, or under `runner`"
) -> Iterator[MissingFiles]:
    """`base` is the commit that the review compares with. `where` is the place to ask for the files."""
    changed = []
    # The check itself reports a base that is missing.
    with suppress(GitError):
        changed = git_names(root, "diff", "--name-only", "-z", "--ignore-submodules=none", base, "HEAD", "--")
    entries = (each.partition("\t") for each in git_names(root, "ls-files", "-z", "--stage"))
    is_wanted = matcher(policy.submodules)
    for path in (path for facts, _, path in entries if facts.startswith(SUBMODULE)):
        if is_wanted(path) and not any((root / path).glob("*")):
            when = GapWhen.ALWAYS if path in changed else GapWhen.TESTS_ARE_DUE
            yield MissingFiles(path, _NO_SUBMODULE.format(where), when)
    in_lfs = git_names(root, "ls-files", "-z", "--", ":(attr:filter=lfs)")
    for path in filter(matcher(("*",) if policy.lfs is None else policy.lfs), in_lfs):
        if _is_pointer(root / path):
            when = GapWhen.TESTS_ARE_DUE if policy.lfs else GapWhen.TESTS_ARE_BROKEN
            yield MissingFiles(path, _NO_CONTENT.format(where), when)


def _is_pointer(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as content:
        return content.read(len(_POINTER)) == _POINTER
    return False
