"""Patterns of paths, as in a `.gitignore`."""

from collections.abc import Callable, Sequence


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Builds a test of paths. Raises ValueError for a pattern that git would not accept."""
    if not patterns:
        return lambda path: False
    # Slow to import, and most checks have no patterns.
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file
