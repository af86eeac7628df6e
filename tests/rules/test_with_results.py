"""What becomes of a rule's warning once tests have run."""

import pytest

from bot.diagnose.judges.failures import FailingTest
from bot.diagnose.placing import place_evidence
from bot.diagnose.static import RuleResults
from bot.model import Kind, Location, Status
from bot.run.failure import Failure, FailureKind
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry
from tests.rules.test_rounded_to_zero import plan

CODE = """
def total(x):
    dist.all_reduce(x)
def report(x, rank):
    if rank == 0:
        total(x)
def save(rank, due):
    if rank == 0 and due:
        dist.barrier()
def run(rank):
    dist.init_process_group("nccl")
    device = torch.device("cuda", rank)
    dist.all_gather_object([], device)
"""
TOTAL, REPORT, SAVE, RUN = 6, 8, 11, 14
TEST = "test_module.py::test"
DEFINED = {TEST: Location(path="test_module.py", line=1)}


def at(line):
    return Location(path="module.py", line=line)


def failure(kind, line):
    one, two = Topology(1), Topology(2)
    return FailingTest(
        entry=PytestEntry("test_module.py"),
        test=TEST,
        defined=DEFINED[TEST],
        location=at(line),
        kind=kind,
        name="Error",
        failing=(two,),
        passing=(one,),
        baseline=one,
        example=two,
        trail=(at(line),),
        failure=Failure(FailureKind.RAISED, "Error"),
    )


def after_run(code, failures, ran, status=Status.PASSED, ranks=(2,)):
    result = RunResult(status=status, ranks=ranks, ran=tuple(map(at, ran)))
    grid = Grid({Topology(count): Run(tests={TEST: result}, defined=DEFINED) for count in (1, 2)})
    return place_evidence(failures, RuleResults(code.evidence(), [], [], 1), grid, code)


@pytest.fixture
def left(sources):
    """The first lines of the functions that are still suspected."""

    def first_lines(ran, failed=None, **run):
        failures = [failure(*failed)] if failed else []
        placed, warnings = after_run(sources(CODE), failures, ran, **run)
        assert placed == failures
        return [warning.span.start for warning in warnings]

    return first_lines


def test_a_clean_run_on_ranks_clears_what_it_must_have_reached(left):
    assert left([TOTAL, REPORT, SAVE, RUN]) == [SAVE]
    assert left([REPORT]) == [REPORT, SAVE, RUN]


@pytest.mark.parametrize(
    "run", [{"ranks": ()}, {"ranks": (1,)}, {"status": Status.NEEDS_GPU}, {"status": Status.FAILED}]
)
def test_any_other_run_clears_nothing(left, run):
    assert left([TOTAL, REPORT, SAVE, RUN], **run) == [REPORT, SAVE, RUN]


@pytest.mark.parametrize(
    ("failed", "ran", "others"),
    [
        ((Kind.HANG, TOTAL + 1), [TOTAL, REPORT, SAVE], [SAVE, RUN]),
        ((Kind.HANG, 1), [SAVE, RUN], [REPORT, RUN]),
        ((Kind.FAILS_AT_SCALE, SAVE + 2), [SAVE], [REPORT, RUN]),
        ((Kind.FAILS_AT_SCALE, SAVE + 1), [SAVE], [REPORT, SAVE, RUN]),
        ((Kind.DEVICE_BINDING, RUN + 3), [SAVE, RUN], [REPORT, SAVE]),
    ],
)
def test_a_reproduced_bug_replaces_only_its_own_warning(left, failed, ran, others):
    assert left(ran, failed, status=Status.FAILED) == others


def test_only_a_failure_in_a_test_that_ran_a_rounding_replaces_its_warning(sources):
    code = sources(plan("return len(x) // (LIMIT // cost // n * n)"))
    [found] = code.evidence()
    start = found.span.start
    assert after_run(code, [], [start]) == ([], [found])
    [placed], warnings = after_run(code, [failure(Kind.FAILS_AT_SCALE, start)], [start])
    assert warnings == []
    assert f"a size of 0 at {found.location}" in placed.hints[0]
