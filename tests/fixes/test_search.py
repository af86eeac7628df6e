"""The order of runs, and what is offered when they stop. A function of the edits gives the results."""

import pytest

from bot.diagnose.judges.failures import FailingTest
from bot.fixes.case import FixCase
from bot.fixes.edits import candidates
from bot.fixes.offer import placed
from bot.fixes.search import search
from bot.fixes.trial import EditRun
from bot.model import Kind, Location, Status
from bot.run.failure import Failure, FailureKind
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import plain
from bot.selection.entries import PytestEntry

MESHES = """
import jax

class TestMeshes:
    def setUp(self):
        self.small = array(jax.devices()[:4]).reshape((2, 2))

    def test_a(self):
        array(jax.devices()).reshape((4, 1, 1))

    def test_b(self):
        array(jax.devices()).reshape((4, 1, 1))
"""
SIZES = """
import jax

@parametrize("rows", [6])
def test_a(rows): pass

@parametrize("rows", [6])
def test_b(rows): pass
"""
PASSED, FAILED = RunResult(status=Status.PASSED), RunResult(status=Status.FAILED)
FOUR, EIGHT = plain((4, 8))


class ScriptedRunner:
    """Each run takes a second."""

    def __init__(self, cases, seconds, ends):
        self.tests, self.seconds, self.ends, self.runs = [each.test for each in cases], seconds, ends, []

    @property
    def has_time(self):
        return self.seconds > 0

    def _run(self, name, edits):
        self.seconds -= 1
        self.runs.append((name, [edit.location.line for edit in edits]))
        before = Run(dict.fromkeys(self.tests, FAILED))
        return EditRun(
            Grid({FOUR: before, EIGHT: before}), Grid(dict.fromkeys((FOUR, EIGHT), self.ends(edits))), False
        )

    def once(self, edits, tests):
        return self._run("once", edits)

    def fully(self, edits, tests):
        return self._run("fully", edits)


@pytest.fixture
def searched(fault_in):
    """The runs, and the evidence afterwards, of tests that fail on these lines."""

    def run(code, lines, seconds, ends, **seen):
        cases = []
        for line in lines:
            context = fault_in(code, line=line, ran=[line], passing=(4,), failing=(8,), **seen)
            place = Location("test_it.py", line)
            evidence = FailingTest(
                entry=PytestEntry("test_it.py"),
                test=f"test_it.py::{line}",
                defined=place,
                location=place,
                kind=Kind.INDIVISIBLE,
                name="",
                failing=(EIGHT,),
                passing=(FOUR,),
                baseline=FOUR,
                example=EIGHT,
                failure=Failure(FailureKind.RAISED),
            )
            cases.append(FixCase((evidence,), context, (FOUR, EIGHT), EIGHT, candidates(context)))
        runner = ScriptedRunner(cases, seconds, ends)
        search(cases, runner, lambda edit: set())
        return runner.runs, [placed(each.evidence[0], each) for each in cases]

    return run


def passing(*lines):
    return Run({f"test_it.py::{line}": PASSED for line in lines})


MESH = {"size": None, "about_mesh": True, "shape": (4, 1, 1)}


def test_the_meshes_that_failed_go_first_and_share_their_runs(searched):
    runs, evidence = searched(MESHES, [8, 11], 9, lambda edits: passing(8, 11), **MESH)
    assert runs == [("once", [8, 11]), ("fully", [8, 11])]
    assert [each.fix.verified for each in evidence] == [True, True]


@pytest.mark.parametrize("seconds", [0, 1])
def test_a_search_that_is_cut_offers_its_best_edit_unverified(searched, seconds):
    _, evidence = searched(MESHES, [8, 11], seconds, lambda edits: passing(8, 11), **MESH)
    assert [(each.location.line, each.fix.verified) for each in evidence] == [(8, False), (11, False)]
    assert all("reshape((jax.device_count(), 1, 1))" in each.fix.diff for each in evidence)


def test_no_edit_is_offered_unrun_at_a_line_where_one_has_failed(searched):
    _, (evidence,) = searched(SIZES, [3], 1, lambda edits: passing())
    assert evidence.fix is None


def test_an_edit_that_passed_waits_for_another_test_s_second_try(searched):
    def ends(edits):
        return passing(3, *([6] if any(each.text == "24" for edit in edits for each in edit.splices) else []))

    runs, evidence = searched(SIZES, [3, 6], 9, ends)
    assert runs == [("once", [3, 6]), ("once", [6]), ("fully", [3, 6])]
    assert [each.fix.verified for each in evidence] == [True, True]


def test_an_edit_that_stops_its_file_does_not_count_against_another(searched):
    def ends(edits):
        breaks = any(edit.location.line == 6 for edit in edits)
        return Run(files={"test_it.py": FAILED}) if breaks else passing(3)

    _, (sound, broken) = searched(SIZES, [3, 6], 9, ends)
    assert (sound.fix.summary, sound.fix.verified) == ("write `6 * jax.device_count()` for `6`", True)
    assert broken.fix is None
