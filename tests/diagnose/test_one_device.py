from dataclasses import replace
from math import inf, nan

import pytest

from bot.diagnose.judges.training.evidence import Trial
from bot.diagnose.judges.training.one_device import UnlikeOneDevice, compare
from bot.model import Status
from bot.probe.protocol import Setup, Sketch, Step
from bot.run.results import RunResult
from bot.run.topology import Topology
from bot.run.training import RankTraining, Training


def sgd(*gradients, rates=(0.1, 0.1), loss=1.0, **setup):
    def named(value):
        return {"w": Sketch((value, 2 * value), abs(value))}

    weight, steps = 1.0, []
    for gradient, rate in zip(gradients, rates, strict=True):
        before, weight = weight, weight - rate * gradient
        arrays = {"before": named(before), "gradient": named(gradient), "after": named(weight)}
        steps.append(Step(frames=(), epsilon=1e-7, rates=(rate,), losses=(loss,), **arrays))
    return {0: RankTraining(Setup(weights={}, **setup), tuple(steps))}


SOUND = sgd(1, 1)


def trial(several, repeated=SOUND, alone=SOUND, on=4, others=SOUND):
    """One device has repeated the run on 4 devices. `others` is the run on 8."""
    runs = {1: Training(alone, 1), 4: Training(several, 4, repeated=repeated), 8: Training(others, 8)}
    row = {Topology(n): RunResult(status=Status.PASSED, training=each) for n, each in runs.items()}
    return Trial(runs[on], Topology(on), row)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (trial(SOUND, on=8, others=sgd(1, nan)), "On 8 devices `w` holds NaN or infinity after step 2"),
        (trial(sgd(inf, 1), sgd(1, 1, has_guessed=True)), "`w` holds NaN or infinity after step 1"),
        (trial(sgd(0, 0, loss=nan), sgd(0, 0, loss=nan)), "the loss of step 1 is NaN or infinite"),
    ],
    ids=["at a count that is not repeated", "whatever was guessed", "of an empty batch"],
)
def test_what_is_not_finite_only_on_several_devices_is_found(given, said):
    assert said in UnlikeOneDevice.judge(given).detail


@pytest.mark.parametrize("alone", [SOUND, sgd(1, nan)], ids=["given their data", "by itself too"])
@pytest.mark.parametrize("on", [4, 8])
def test_what_is_not_finite_on_one_device_either_neither_agrees_nor_differs(alone, on):
    given = trial(broken := sgd(1, nan), broken, alone, on, broken)
    assert UnlikeOneDevice.judge(given) is False
    assert ("NaN or infinity" in compare(given).why) is (on == 4)


def test_a_difference_before_the_first_nan_stands():
    assert "step 1 on 4 devices is 4 times" in UnlikeOneDevice.judge(trial(sgd(4, nan), sgd(1, nan))).detail


def test_a_gradient_that_is_not_finite_is_called_so():
    (own,) = SOUND.values()
    first = replace(own.steps[0], gradient=sgd(nan, 1)[0].steps[0].gradient)
    given = trial({0: replace(own, steps=(first,))}, sgd(1, 1, has_guessed=True))
    assert "the gradient of step 1 on 4 devices holds NaN" in UnlikeOneDevice.judge(given).detail


@pytest.mark.parametrize(("rate", "is_meant"), [(0.1, False), (0.025, True)])
def test_a_warm_up_from_0_does_not_make_up_for_a_scaled_gradient(rate, is_meant):
    given = trial(sgd(4, 4, rates=(0, rate)), sgd(1, 1, rates=(0, rate)), sgd(1, 1, rates=(0, 0.1)))
    assert ("makes up for that" in compare(given).why) is is_meant


@pytest.mark.parametrize(("on_the_whole_batch", "is_sound"), [(1, True), (3, False)])
def test_devices_that_draw_by_the_row_are_sound_if_they_agree_on_the_whole_batch(
    on_the_whole_batch, is_sound
):
    def drawing(gradient, tiled):
        own = sgd(gradient, 1, draws=frozenset([2]))[0]
        return {0: replace(own, steps=(replace(own.steps[0], tiled=sgd(tiled, 1)[0].steps[0].after),))}

    assert (UnlikeOneDevice.judge(trial(drawing(1, 5), drawing(on_the_whole_batch, 1))) is True) is is_sound


@pytest.mark.parametrize(
    ("first_noise", "is_found"), [(1.1, False), (1.001, True)], ids=["random", "rounding"]
)
def test_later_steps_add_to_the_measure_of_random_noise_but_not_of_rounding(first_noise, is_found):
    several = sgd(1, 1)
    step = replace(several[0].steps[0], gradient={"w": Sketch((3, -1), 2)})
    given = trial({0: replace(several[0], steps=(step,))})
    given = replace(given, training=replace(given.training, nudged=sgd(first_noise, 2)))
    assert bool(UnlikeOneDevice.judge(given)) is is_found
