"""Patterns of paths, as in a `.gitignore`."""

import re
from collections.abc import Callable, Sequence


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Builds a test of paths. Raises ValueError for a pattern that git would not accept."""
    if not patterns:
        return lambda path: False
    # Slow to import, and most checks have no patterns.
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(map(_as_git_reads_it, patterns)).match_file


def _as_git_reads_it(pattern: str) -> str:
    """To git, `./tests` matches nothing. People mean `/tests` by it, and everything by `.`."""
    return re.sub(r"^(!?)\./+", r"\1/", "*" if pattern in (".", "./") else pattern)
