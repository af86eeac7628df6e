import pytest

from bot.diagnose.judges.failures import BrokenAtAnotherCount, FailingTest
from bot.diagnose.unchecked import unchecked
from bot.model import Location, Status
from bot.probe.protocol import Raised
from bot.run.failure import Failure
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import device_counts, plain
from bot.selection.entries import PytestEntry

TOPOLOGIES = plain((1, 2, 4, 8))


def ended(sign, count):
    def failed(message, status=Status.FAILED, seconds=0):
        return RunResult(status=status, failure=Failure.of(Raised("Error", message), count), seconds=seconds)

    return {
        ".": RunResult(status=Status.PASSED, seconds=1),
        "s": RunResult(status=Status.SKIPPED),
        "g": failed("no such collective", Status.NEEDS_GPU),
        "F": failed("wrong"),
        "D": failed(f"array axis 0 is partitioned {count} times, but the dimension size is 3"),
        "M": failed(f"Number of devices {count} must be >= the product of mesh_shape (2, 2)"),
        "T": failed("never ends", Status.TIMED_OUT, seconds=20),
    }[sign]


def grid_of(row):
    defined = {"t.py::t": Location("t.py", 1)}
    signs = zip(TOPOLOGIES, row, strict=True)
    return Grid({on: Run({"t.py::t": ended(sign, on.devices)}, {}, defined) for on, sign in signs})


@pytest.mark.parametrize(
    ("row", "failing"),
    [
        ("....", []),
        ("..FF", [(4, 8)]),
        ("s.FF", [(4, 8)]),
        (".F.F", [(2, 8)]),
        (".FDD", [(2,), (4, 8)]),
        ("FFFF", []),
        ("ssDD", []),
        ("FF..", []),
        ("MM.F", [(8,)]),
        (".M..", []),
        ("MMDD", []),
        ("ggDD", [(4, 8)]),
        ("ggFF", []),
        ("FDDD", [(2, 4, 8)]),
        ("FFFD", []),
        ("...T", []),
        (".TTT", [(2, 4)]),
    ],
)
def test_counts_are_compared_with_the_smallest_that_passed(row, failing):
    found = FailingTest.detect(grid_of(row), {"t.py": PytestEntry("t.py")}, TOPOLOGIES)
    assert [device_counts(each.failing) for each in found] == failing


def test_the_reason_for_never_passing_comes_from_a_count_with_enough_devices():
    (item,) = unchecked(grid_of("MMFF"), (), TOPOLOGIES, ())
    assert (item.why, item.failure.message) == ("it passes at no count: ", "wrong")


@pytest.mark.parametrize(
    ("row", "failing"), [("..F.", [(4,)]), ("..FF", []), ("..D.", []), ("..T.", []), ("ssFs", [])]
)
def test_the_base_is_asked_of_a_failure_at_a_probe_count_alone_that_is_not_about_sizes(row, failing):
    found = BrokenAtAnotherCount.detect(grid_of(row), {"t.py": PytestEntry("t.py")}, plain((1, 2, 8)))
    assert [device_counts(each.failing) for each in found] == failing
