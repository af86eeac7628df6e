import pytest

from bot.diagnose.failures import failures
from bot.diagnose.indivisible import read_failure
from bot.diagnose.unchecked import unchecked
from bot.model import Location, Status
from bot.run.results import Failure, Grid, Result, Run

COUNTS = (1, 2, 4, 8)


def ended(sign, count):
    def failed(message, status=Status.FAILED, seconds=0):
        return Result(status=status, failure=Failure(type="Error", message=message), seconds=seconds)

    return {
        ".": Result(status=Status.PASSED, seconds=1),
        "s": Result(status=Status.SKIPPED),
        "g": failed("no such collective", Status.NEEDS_GPU),
        "F": failed("wrong"),
        "D": failed(f"array axis 0 is partitioned {count} times, but the dimension size is 3"),
        "M": failed(f"Number of devices {count} must be >= the product of mesh_shape (2, 2)"),
        "T": failed("never ends", Status.TIMED_OUT, seconds=20),
    }[sign]


def grid_of(row):
    defined = {"t.py::t": Location(path="t.py", line=1)}
    signs = zip(COUNTS, row, strict=True)
    return Grid({n: Run({"t.py::t": ended(sign, n)}, {}, defined) for n, sign in signs})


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
    assert [symptom.failing for symptom in failures(grid_of(row), COUNTS)] == failing


def test_the_reason_for_never_passing_comes_from_a_count_with_enough_devices():
    (item,) = unchecked(grid_of("MMFF"), (), COUNTS, ())
    assert item.why == "it passes at no count: Error: wrong"


def raised_by(function):
    with pytest.raises(Exception) as raised:
        function()
    return Failure(type=raised.typename, message=str(raised.value))


def test_numpy_and_pytorch_reshapes_are_read():
    import numpy
    import torch

    for failure in map(raised_by, [lambda: numpy.ones(6).reshape(4, -1), lambda: torch.ones(6).view(4, -1)]):
        text = read_failure(failure, 4).text
        assert text == "an array of size 6 does not fit (4, -1), whose axis 0 splits it 4 ways"


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (
            "Sharding NamedSharding(mesh=Mesh('a': 2, 'b': 1, 'c': 2), spec=P(None, ('a', 'b', 'c'))) "
            "implies that array axis 1 is partitioned 4 times, but the dimension size is 5",
            'axis 1 has size 5; mesh axis "a" x "c" splits it 4 ways',
        ),
        (
            "array axis 0 is partitioned 4 times, but does not evenly divide the dimension size 6. "
            "spec=P('d', None)",
            'axis 0 has size 6; mesh axis "d" splits it 4 ways',
        ),
        (
            "operand scatter dimension size 6 must be divisible by shard_count 4",
            "the scattered axis has size 6 and is split 4 ways",
        ),
        (
            "split_axis (6) has to be divisible by the size of the named axis d (4)",
            "the split axis of all_to_all has size 6 and is split 4 ways",
        ),
        ("6 heads are not divisible by 4", "Error: 6 heads are not divisible by 4"),
        ("assert 'divisible' == 'whole'", None),
    ],
)
def test_other_faces_of_indivisibility(message, text):
    reading = read_failure(Failure(type="Error", message=message), 4)
    assert (reading and reading.text) == text
