import pytest

from bot.diagnose.short_scripts import MAX_STEPS, lengthen_short_scripts
from bot.model import Status
from bot.policy.scripts import Script
from bot.run.repeats import ALONE
from bot.run.requests import Budget, carry_out
from bot.run.results import Grid, Run, RunResult
from bot.selection.entries import ScriptEntry


def steps_after(result, **config):
    entry = ScriptEntry("script:fit", script=Script(run="python fit.py", **config), main="fit.py")

    def run(requests, budget):
        assert [(each.entry.script.steps, each.entry.seconds > 0) for each in requests] == [(MAX_STEPS, True)]
        return Grid({ALONE: Run({entry.test: result})})

    (found,) = carry_out(lengthen_short_scripts([entry], ALONE, None), run, Budget("", 1))
    assert not found.seconds
    return found.script.steps


@pytest.mark.parametrize(
    ("status", "made", "steps"),
    [
        (Status.PASSED, 12, MAX_STEPS),
        (Status.PASSED, 0, None),
        (Status.PASSED, MAX_STEPS, None),
        (Status.NOT_RUN, 12, None),
        (Status.FAILED, 12, None),
    ],
)
def test_only_a_script_that_ends_well_and_in_time_gets_more_steps(status, made, steps):
    assert steps_after(RunResult(status=status, steps=made)) == steps


def test_the_configs_steps_and_a_checkpoints_stand_and_cost_no_run():
    assert steps_after(None, steps=3) == 3
    assert steps_after(None, resume="python fit.py again") is None
