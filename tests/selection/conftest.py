import pytest

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.policy import Policy
from bot.selection.select import select_changed


@pytest.fixture
def select(repo):
    """The selection for a commit that turns the files `before` into `after`."""

    def run(before, after, by_function=False, **policy):
        commit = repo.commit(before)
        repo.commit(after)
        head = Codebase(repo.root)
        base = BaseCodebase(head, commit, changed_files(repo.root, commit))
        return select_changed(head, base, Policy(**policy), by_function)

    return run
