"""What selection hands to the sweep."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from bot.model import Unchecked


@dataclass(frozen=True)
class PytestEntry:
    """A test file to sweep. Paths are relative to the repository's root, which is ``."""

    path: str
    # The folder that pytest starts in.
    project: str = ""
    # Imports between this file and the change: 0 if it was changed or named.
    distance: int = 0
    # What follows `path::` in the test ids that the user named. Empty means all.
    names: tuple[str, ...] = ()
    # The lines of each test function that the change cannot affect, decorators included. The probe drops
    # the tests defined there, so one whose origin is unclear (generated, inherited) still runs.
    unaffected: tuple[range, ...] = ()
    # Where any test may be affected, the lines of those that were not themselves edited. They can wait.
    unedited: tuple[range, ...] = field(default=(), compare=False)
    # Only the tests of `unaffected` are to run, instead of only the others.
    inverted: bool = False


@dataclass(frozen=True)
class Selection:
    # Nearest first.
    entries: tuple[PytestEntry, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()


def names_for(tests: Iterable[str]) -> set[str]:
    """Every file, class, function and id that one of these tests falls under."""
    return {test[: end.start()] for test in tests for end in re.finditer(r"(?=::|\[|\Z)", test)}
