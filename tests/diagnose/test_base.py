from dataclasses import replace

from bot.diagnose.judges.training.schedule import OtherSchedule
from bot.model import Kind, Location, Status
from bot.run.results import Grid, Run, RunResult
from tests.diagnose.test_grouping import COMMON, FOUR, ONE


def test_a_judge_is_not_troubled_by_the_results_of_other_files_on_the_base():
    place = Location("train.py", 1)
    found = OtherSchedule(test="", location=place, kind=Kind.MISMATCH, name="", is_multiple=False, **COMMON)
    tests = dict.fromkeys(["test_it.py::own", "script:other::train.py"], RunResult(status=Status.PASSED))
    grid = Grid({on: Run(tests, {}, dict.fromkeys(tests, place)) for on in (ONE, FOUR)})
    assert not any(OtherSchedule.shown_by([replace(found, test="test_it.py::own")], grid))
