from dataclasses import replace

import pytest

from bot.analysis.codebase import Codebase
from bot.diagnose.confirm import confirm
from bot.diagnose.judges.failures import FailingTest
from bot.model import Location, Status
from bot.run.failure import Failure, FailureKind
from bot.run.requests import carry_out
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import plain
from bot.selection.entries import PytestEntry
from tests.diagnose.test_grouping import changed

ONE, FOUR = plain((1, 4))
FIRST, SECOND = "test_it.py::first", "test_it.py::second"
DEFINED = dict.fromkeys([FIRST, SECOND], Location("test_it.py", 1))
PASSED, SKIPPED = RunResult(status=Status.PASSED), RunResult(status=Status.SKIPPED, why="skipped: not now")
FAILED = RunResult(status=Status.FAILED, failure=Failure(FailureKind.RAISED, "AssertionError"))


def grid_of(first, second):
    return Grid(
        {
            ONE: Run({FIRST: PASSED, SECOND: PASSED}, {}, DEFINED),
            FOUR: Run({FIRST: first, SECOND: second}, {}, DEFINED),
        }
    )


def confirmed(grid, rerun, evidence=None):
    """`rerun` gives the second test's result from the request."""

    def run(requests, budget):
        return Grid(
            {each.topology: Run({SECOND: found} if (found := rerun(each)) else {}) for each in requests}
        )

    failing = FailingTest.detect(grid, {"test_it.py": PytestEntry("test_it.py")}, (ONE, FOUR))
    return carry_out(
        confirm(evidence or [each for each in failing if each.test == SECOND], grid, None), run, None
    )


@pytest.mark.parametrize(
    "result",
    [
        SKIPPED,
        None,
        RunResult(status=Status.NEEDS_GPU, why="needs a GPU"),
        RunResult(status=Status.TIMED_OUT, failure=Failure(FailureKind.TIMEOUT)),
    ],
    ids=["skipped", "gone", "needs a GPU", "timed out"],
)
def test_only_a_pass_clears_a_failure(result):
    evidence, (doubt,) = confirmed(grid_of(PASSED, FAILED), lambda request: result)
    assert (evidence, doubt.gap) == ([], True)


def test_a_difference_whose_rerun_is_skipped_leaves_a_gap():
    _, (doubt,) = confirmed(grid_of(PASSED, PASSED), lambda request: SKIPPED, [changed(SECOND, 5)])
    assert doubt.gap
    assert doubt.why.endswith("could not be confirmed: skipped: not now")


@pytest.mark.parametrize(
    ("first", "second", "is_confirmed"),
    [
        (PASSED, FAILED, True),
        (FAILED, FAILED, False),
        (PASSED, replace(FAILED, is_varied=True), False),
        (PASSED, replace(FAILED, launch="ranks"), False),
    ],
    ids=["sound", "it only follows a failure", "varied", "in other processes"],
)
def test_a_test_is_rerun_beside_the_sound_tests_of_its_process(first, second, is_confirmed):
    def rerun(request):
        return PASSED if FIRST in request.tests and request.topology == ONE else FAILED

    assert bool(confirmed(grid_of(first, second), rerun)[0]) is is_confirmed


@pytest.mark.parametrize(
    ("checked", "is_timed"),
    [
        ("assert ratio < 2", True),
        ("self.assertLess(time.time() - start, 1)", True),
        ("assert error < 1e-5, times", False),
        ("assert monotonic(error)", False),
    ],
)
def test_an_assertion_about_elapsed_time_is_a_gap_and_no_finding(repo, checked, is_timed):
    text = f"""
        def second():
            times, error = [], run()
            times.append(min(timeit.repeat(run)))
            for ratio in times:
                {checked}
    """
    repo.commit({"test_it.py": text})
    failed = replace(FAILED, failure=replace(FAILED.failure, frames=(Location("test_it.py", 5),)))
    grid = grid_of(PASSED, failed)
    evidence = [*FailingTest.detect(grid, {"test_it.py": PytestEntry("test_it.py")}, (ONE, FOUR))]
    kept, doubts = carry_out(
        confirm(evidence, grid, Codebase(repo.root)), lambda requests, budget: grid, None
    )
    assert (len(kept), [each.gap for each in doubts]) == ((0, [True]) if is_timed else (1, []))
