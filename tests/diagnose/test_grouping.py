from dataclasses import replace

import pytest

from bot.diagnose.grouping import by_cause, without_consequences, without_repeats
from bot.diagnose.judges.base_values import UnlikeTheBase
from bot.diagnose.judges.differences import ChangedValue
from bot.diagnose.judges.failures import FailingTest
from bot.diagnose.judges.losses import LostData
from bot.diagnose.judges.training.replicas import DriftingReplicas
from bot.model import Fix, Kind, Level, Location, Status
from bot.policy.scripts import Script
from bot.run.failure import Failure, FailureKind
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry, ScriptEntry

ONE, FOUR = Topology(1), Topology(4)
COMMON = {"entry": PytestEntry("test_it.py"), "defined": Location("test_it.py", 1), "is_regression": True}
COMMON |= {"failing": (FOUR,), "passing": (ONE,), "baseline": ONE, "example": FOUR}
SCRIPT = ScriptEntry("script:train", script=Script(run="torchrun train.py"), main="train.py")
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


def drifting(test, *callers, **more):
    trail = (*(Location(each, 1) for each in callers), Location("loop.py", 7))
    own = {"location": trail[-1], "trail": trail, "is_multiple": False, **COMMON, **more}
    return DriftingReplicas(test=test, kind=Kind.MISMATCH, name="replicas", **own)


def groups_of(evidence):
    return [[each.test for each in group] for group in by_cause(evidence, None)]


def test_a_script_and_a_test_that_show_one_fault_on_one_line_are_one_finding():
    script = drifting("script", "train.py", entry=SCRIPT)
    assert groups_of([script, drifting("test")]) == [["script", "test"]]
    assert groups_of([drifting("a", "one_model.py"), drifting("b", "another.py")]) == [["a"], ["b"]]


def test_a_new_test_joins_the_finding_that_the_change_was_bisected_to_on_its_line():
    old = replace(FAILED, test="old", culprit=FAILED.location)
    assert groups_of([FAILED, old]) == [["old", "strict"]]


def test_one_edit_on_one_line_is_one_finding_wherever_the_bisections_ended():
    fix = Fix(diff="-a", verified=True, summary="take it back")
    a, b, c = (replace(FAILED, test=f"{n}", culprit=Location("lib.py", n), fix=fix) for n in (1, 2, 3))
    assert groups_of([a, b, replace(c, location=c.culprit)]) == [["1", "2"], ["3"]]
    assert groups_of([replace(a, culprit=None), b]) == [["2", "1"]]


def test_what_the_base_has_too_does_not_hide_a_new_difference_of_its_test():
    new = replace(changed("strict", 5), introduced=True, trail=(Location("ring.py", 1),))
    loss = LostData(
        test="strict", location=new.trail[0], kind=Kind.DROPPED_TOKENS, name="g", trail=new.trail, **COMMON
    )
    for old in (loss, FAILED):
        kept = without_consequences([replace(old, introduced=False), new], Grid())
        assert {each.level for each in kept} == {Level.NOTE, Level.ERROR}
        assert len(without_consequences([replace(old, introduced=True), new], Grid())) == 1


@pytest.mark.parametrize("entry", [COMMON["entry"], SCRIPT], ids=["test", "script"])
def test_values_and_steps_replace_each_other_unless_the_one_that_would_go_is_the_new_one(entry):
    both = replace(changed("a", 5), entry=entry), drifting("a", entry=entry)
    kept, repeat = (replace(each, introduced=True) for each in (both[::-1] if entry is SCRIPT else both))
    assert without_repeats([kept, repeat]) == [kept]
    assert repeat in without_repeats([replace(kept, introduced=False), repeat])


def test_a_race_keeps_the_hint_that_says_how_its_test_was_run():
    (found,) = without_consequences(
        [replace(FAILED, other_errors=("OSError",), hints=("On hosts.",))], Grid()
    )
    assert found.hints[0] == "On hosts."


def test_a_warning_does_not_replace_an_error():
    warning, error = (
        replace(changed("a", 5), introduced=True, is_regression=False),
        drifting("a", introduced=True),
    )
    assert error in without_repeats([warning, error])


@pytest.mark.parametrize(("count", "failing"), [(8, [[4, 8]]), (4, [[4], [4]])])
def test_a_difference_that_only_the_caller_shows_on_some_counts_is_its_callees(count, failing):
    inner = replace(changed("a", 5), name="inner", callers=("outer",), failing=(Topology(4),))
    outer = replace(changed("a", 9), name="outer", failing=(Topology(count),))
    kept = without_consequences([outer, inner], Grid())
    assert ([[on.devices for on in each.failing] for each in kept], kept[-1].name) == (failing, "inner")
