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


@pytest.mark.parametrize("size", [2, 4], ids=["more ranks", "hosts"])
@pytest.mark.parametrize(
    ("on_base", "status", "gap"),
    [
        (RunResult(status=Status.PASSED, ranks=(4,)), Status.FAILED, False),
        (None, Status.NOT_RUN, False),
        (not_run("the time budget ran out"), Status.NOT_RUN, True),
    ],
    ids=["passes", "fails too", "gets no time"],
)
def test_a_failure_is_excused_only_if_the_base_has_had_its_say(repo, size, on_base, status, gap):
    repo.commit({"test_it.py": "def test_it(): ...", "lib.py": ""})
    repo.write({"lib.py": "assert False"})
    policy = Policy(counts=(2, 4), hosts=(1, 2))
    change = read_change(repo.root, repo.root, ["test_it.py"], "main", policy)
    own = RunResult(status=Status.PASSED, ranks=(size,), host_was_asked=size == 4)
    grid = Grid({on: Run({TEST: own}, {}, dict(DEFINED)) for on in plain(policy.counts)})
    failure = Failure(FailureKind.RAISED, "AssertionError", frames=(Location("lib.py", 1),))
    failed = RunResult(status=Status.FAILED, failure=failure, ranks=(4,))

    def run(requests, budget):
        result = on_base or failed if requests[0].commit is change.base else failed
        return Grid({each.topology: Run({TEST: result}, {}, DEFINED) for each in requests})

    carry_out(Variations(grid, change, policy, (), False).plan(), run, None)
    assert [(each.status, each.gap) for each in grid.row(TEST).values() if each.is_varied] == [(status, gap)]
