"""A repository's files in a job's checkout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.sandbox.checkout import TreeFile
from bot.sandbox.git import Git


@dataclass(frozen=True)
class WorkTree:
    """The checkout itself, or one of its submodules."""

    # OWNER/NAME on GitHub.
    repository: str
    # Its path in the checkout, ending in a slash. Empty for the checkout itself.
    prefix: str
    git: Git
    commit: str
    files: Sequence[TreeFile]
    # The commit that the review compares it with, if there is one.
    base: str | None

    @property
    def root(self) -> Path:
        return self.git.store.parent
