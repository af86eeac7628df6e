"""The order of runs, and what is offered when they stop. A function of the edits gives the results."""

import pytest

from bot.diagnose.symptom import Sign, Symptom
from bot.fixes.edits import candidates
from bot.fixes.offer import placed
from bot.fixes.problem import Problem
from bot.fixes.search import search
from bot.fixes.trial import Trial
from bot.model import Kind, Location, Status
from bot.run.results import Grid, Result, Run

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
PASSED, FAILED = Result(status=Status.PASSED), Result(status=Status.FAILED)


class Bench:
    """Each run takes a second."""

    def __init__(self, problems, seconds, ends):
        self.tests, self.seconds, self.ends, self.runs = [each.test for each in problems], seconds, ends, []

    def _run(self, name, edits):
        self.seconds -= 1
        self.runs.append((name, [edit.location.line for edit in edits]))
        before = Run(dict.fromkeys(self.tests, FAILED))
        return Trial(Grid({4: before, 8: before}), Grid(dict.fromkeys((4, 8), self.ends(edits))), False)

    def once(self, edits, tests):
        return self._run("once", edits)

    def fully(self, edits, tests):
        return self._run("fully", edits)


@pytest.fixture
def searched(fault_in):
    """The runs, and the symptoms afterwards, of tests that fail on these lines."""

    def run(code, lines, seconds, ends, **seen):
        problems = []
        for line in lines:
            context = fault_in(code, line=line, ran=[line], passing=(4,), failing=(8,), **seen)
            place = Location(path="test_it.py", line=line)
            symptom = Symptom(
                Sign.FAILURE, Kind.INDIVISIBLE, f"test_it.py::{line}", place, "", "", (8,), (4,), 4
            )
            problems.append(Problem((symptom,), context, (4, 8), 8, candidates(context)))
        bench = Bench(problems, seconds, ends)
        search(problems, bench, lambda edit: set())
        return bench.runs, [placed(each.symptoms[0], each) for each in problems]

    return run


def passing(*lines):
    return Run({f"test_it.py::{line}": PASSED for line in lines})


MESH = {"size": None, "about_mesh": True, "shape": (4, 1, 1)}


def test_the_meshes_that_failed_go_first_and_share_their_runs(searched):
    runs, symptoms = searched(MESHES, [8, 11], 9, lambda edits: passing(8, 11), **MESH)
    assert runs == [("once", [8, 11]), ("fully", [8, 11])]
    assert [each.fix.verified for each in symptoms] == [True, True]


@pytest.mark.parametrize("seconds", [0, 1])
def test_a_search_that_is_cut_offers_its_best_edit_unverified(searched, seconds):
    _, symptoms = searched(MESHES, [8, 11], seconds, lambda edits: passing(8, 11), **MESH)
    assert [(each.location.line, each.fix.verified) for each in symptoms] == [(8, False), (11, False)]
    assert all("reshape((jax.device_count(), 1, 1))" in each.fix.diff for each in symptoms)


def test_no_edit_is_offered_unrun_at_a_line_where_one_has_failed(searched):
    _, (symptom,) = searched(SIZES, [3], 1, lambda edits: passing())
    assert symptom.fix is None


def test_an_edit_that_passed_waits_for_another_test_s_second_try(searched):
    def ends(edits):
        return passing(3, *([6] if any(each.text == "24" for edit in edits for each in edit.splices) else []))

    runs, symptoms = searched(SIZES, [3, 6], 9, ends)
    assert runs == [("once", [3, 6]), ("once", [6]), ("fully", [3, 6])]
    assert [each.fix.verified for each in symptoms] == [True, True]


def test_an_edit_that_stops_its_file_does_not_count_against_another(searched):
    def ends(edits):
        breaks = any(edit.location.line == 6 for edit in edits)
        return Run(files={"test_it.py": FAILED}) if breaks else passing(3)

    _, (sound, broken) = searched(SIZES, [3, 6], 9, ends)
    assert (sound.fix.summary, sound.fix.verified) == ("write `6 * jax.device_count()` for `6`", True)
    assert broken.fix is None
