import pytest

from bot.change.codebase import BaseCodebase, Codebase
from bot.change.diff import changed_files
from bot.change.selection import select_changed
from bot.policy import Policy


@pytest.fixture
def select(repo):
    """The selection for a commit that turns the files `before` into `after`."""

    def run(before, after, **policy):
        commit = repo.commit(before)
        repo.commit(after)
        head = Codebase(repo.root)
        base = BaseCodebase(head, commit, changed_files(repo.root, commit))
        return select_changed(head, base, Policy(**policy))

    return run


@pytest.fixture
def tree(repo):
    """A working tree with these files; a list of names gives empty ones."""

    def write(files):
        repo.write(files if isinstance(files, dict) else dict.fromkeys(files, ""))
        return Codebase(repo.root)

    return write
