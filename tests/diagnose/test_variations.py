"""What the base commit makes of a failure on a topology that the test did not ask for."""

import pytest

from bot.diagnose.variations import Variations
from bot.model import Location, Status
from bot.policy import Policy
from bot.run.failure import Failure, FailureKind
from bot.run.requests import carry_out
from bot.run.results import Grid, Run, RunResult, not_run
from bot.run.topology import plain
from bot.selection.change import read_change

TEST = "test_it.py::test_it"
DEFINED = {TEST: Location("test_it.py", 1)}
PASSED = RunResult(status=Status.PASSED, ranks=(4,))


def failing(name):
    failure = Failure(FailureKind.RAISED, name, frames=(Location("lib.py", 1),))
    return RunResult(status=Status.FAILED, failure=failure, ranks=(4,))


@pytest.mark.parametrize("size", [2, 4], ids=["more ranks", "hosts"])
@pytest.mark.parametrize(
    ("on_base", "status", "gap"),
    [
        (PASSED, Status.FAILED, False),
        (None, Status.NOT_RUN, False),
        (not_run("the time budget ran out"), Status.NOT_RUN, True),
    ],
    ids=["passes", "fails too", "gets no time"],
)
def test_a_failure_is_excused_only_if_the_base_has_had_its_say(repo, size, on_base, status, gap):
    repo.commit({"test_it.py": "def test_it(): ...", "lib.py": ""})
    repo.write({"lib.py": "assert False"})
    assert varied_results(repo, size, lambda commit, base: on_base if commit is base else None) == [
        (status, gap)
    ]


@pytest.mark.parametrize(
    ("old_text", "status", "gap"),
    [
        (None, Status.FAILED, False),
        (PASSED, Status.NOT_RUN, False),
        (failing("TypeError"), Status.NOT_RUN, False),
        (not_run("the time budget ran out"), Status.NOT_RUN, True),
    ],
    ids=["fails alike", "passes", "fails otherwise", "gets no time"],
)
def test_an_edited_test_is_judged_by_its_old_text_on_the_new_library(repo, old_text, status, gap):
    repo.commit({"test_it.py": "def test_it(): ...", "lib.py": ""})
    repo.write({"test_it.py": "def test_it(): call()", "lib.py": "assert False"})

    def result_of(commit, base):
        return PASSED if commit is base else None if b"call" in commit.read("test_it.py") else old_text

    assert varied_results(repo, 2, result_of) == [(status, gap)]


def test_an_edited_test_counts_if_its_new_text_passes_on_the_old_library(repo):
    repo.commit({"test_it.py": "def test_it(): ...", "lib.py": ""})
    repo.write({"test_it.py": "def test_it(): call()", "lib.py": "assert False"})
    results = varied_results(repo, 2, lambda commit, base: None if commit is base.head else PASSED)
    assert results == [(Status.FAILED, False)]


def varied_results(repo, size, result_of):
    """`result_of` gives that of a commit, or None for the usual failure."""
    policy = Policy(counts=(2, 4), hosts=(1, 2))
    change = read_change(repo.root, repo.root, ["test_it.py"], "main", policy)
    own = RunResult(status=Status.PASSED, ranks=(size,), host_was_asked=size == 4)
    grid = Grid({on: Run({TEST: own}, {}, dict(DEFINED)) for on in plain(policy.counts)})

    def run(requests, budget):
        result = result_of(requests[0].commit, change.base) or failing("AssertionError")
        return Grid({each.topology: Run({TEST: result}, {}, DEFINED) for each in requests})

    carry_out(Variations(grid, change, policy, (), False).plan(), run, None)
    return [(each.status, each.gap) for each in grid.row(TEST).values() if each.is_varied]
