from dataclasses import replace

from bot.diagnose.grouping import without_consequences
from bot.diagnose.judges.base_values import UnlikeTheBase
from bot.diagnose.judges.differences import ChangedValue
from bot.diagnose.judges.failures import FailingTest
from bot.model import Kind, Location, Status
from bot.run.failure import Failure, FailureKind
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry

ONE, FOUR = Topology(1), Topology(4)
COMMON = {"entry": PytestEntry("test_it.py"), "defined": Location("test_it.py", 1), "is_regression": True}
COMMON |= {"failing": (FOUR,), "passing": (ONE,), "baseline": ONE, "example": FOUR}
FAILED = FailingTest(
    test="strict",
    location=Location("test_it.py", 3),
    kind=Kind.FAILS_AT_SCALE,
    name="AssertionError",
    failure=Failure(FailureKind.RAISED),
    **COMMON,
)


def changed(test, line):
    return ChangedValue(test=test, location=Location("ring.py", line), kind=Kind.MISMATCH, name="f", **COMMON)


def test_a_value_that_fails_one_test_is_not_reported_again_for_a_test_that_passes():
    kept = without_consequences(
        [FAILED, changed("strict", 5), changed("lax", 5), changed("other", 9)], Grid()
    )
    assert [(each.test, str(each.location)) for each in kept] == [
        ("strict", "ring.py:5"),
        ("other", "ring.py:9"),
    ]


def test_a_difference_from_the_base_is_not_reported_beside_one_from_one_device():
    def unlike(line):
        own = {"location": Location("ring.py", line), "on_the_base": None}
        return UnlikeTheBase(test="a", kind=Kind.MISMATCH, name="f", **own, **COMMON)

    same, other, judged = unlike(5), unlike(9), replace(changed("b", 5), introduced=True)
    assert without_consequences([same, other, judged], Grid()) == [other, judged]
    failed = replace(FAILED, introduced=True)
    grid = Grid({FOUR: Run({"strict": RunResult(status=Status.FAILED, ran=(same.location,))})})
    assert without_consequences([same, other, failed], grid) == [other, failed]


def test_only_a_new_fault_of_its_test_replaces_a_difference_from_the_base():
    place = {"location": Location("ring.py", 9), "on_the_base": None}
    unlike = UnlikeTheBase(test="a", kind=Kind.MISMATCH, name="f", **place, **COMMON)
    old, new = (replace(changed("a", 5), introduced=each) for each in (False, True))
    assert without_consequences([unlike, old], Grid()) == [unlike, old]
    assert without_consequences([unlike, new], Grid()) == [new]
