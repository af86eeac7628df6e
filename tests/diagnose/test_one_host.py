from dataclasses import replace

import pytest

from bot.diagnose.judges.training.evidence import Trial
from bot.diagnose.judges.training.one_host import UnlikeOneHost
from bot.model import Status
from bot.probe.protocol import Setup, Sketch, Step
from bot.run.results import RunResult
from bot.run.topology import Topology
from bot.run.training import RankTraining, Training

TWO_HOSTS = Topology(4, 2)


def training(ranks=4, elements=(8, 8, 8), rate=0.1, compiled=0.1, gradient=(1.0, 2.0)):
    weights, sketch = {"w": Sketch((1.0, 1.0), 1.0)}, {"w": Sketch(gradient, abs(gradient[1]))}
    same = {"frames": (), "epsilon": 1e-7, "before": weights, "after": weights, "gradient": sketch}
    steps = tuple(Step(**same, rates=(rate,), elements=each) for each in elements)
    own = RankTraining(Setup(weights={}, rates={"train.py:3": (0, compiled)}), steps)
    return Training(dict.fromkeys(range(ranks), own), 4)


def judged(on_hosts, on=TWO_HOSTS):
    row = {Topology(4): RunResult(status=Status.PASSED, training=training())}
    return UnlikeOneHost.judge(Trial(on_hosts, on, row))


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"elements": (16, 16, 4)}, "a step takes in 2 times as much data as on one host with 4"),
        ({"ranks": 2}, "a step takes in 0.5 times as much data"),
        ({"rate": 0.05}, "the learning rate is 0.5 times that on one host"),
        ({"compiled": 0.2}, "the learning rate is 2 times"),
        ({"gradient": (2.0, 4.0)}, "the gradient is 2 times"),
    ],
)
def test_hosts_that_train_otherwise_are_described(other, said):
    assert said in judged(training(**other)).detail


@pytest.mark.parametrize(
    "other",
    [{}, {"ranks": 2, "elements": (16, 16, 16)}, {"elements": (9, 7, 20)}, {"gradient": (-3.0, 1.0)}],
    ids=["equal", "a process for each host", "other padding", "other samples"],
)
def test_other_samples_make_no_difference(other):
    assert judged(training(**other)) is True


@pytest.mark.parametrize("on", [Topology(4), Topology(8, 2)])
def test_it_takes_hosts_and_as_many_devices_on_one(on):
    assert judged(training(rate=1), on) is False


@pytest.mark.parametrize(("factor", "is_sound"), [(1.4, True), (2, False)])
def test_an_update_may_differ_as_much_as_the_rate_may(factor, is_sound):
    def stepping(size):
        own = training().first
        step = replace(own.steps[0], after={"w": Sketch((1 - size, 1 - size), 1 - size)})
        return Training({0: replace(own, steps=(step,))}, 4)

    row = {Topology(4): RunResult(status=Status.PASSED, training=stepping(0.1))}
    assert (UnlikeOneHost.judge(Trial(stepping(0.1 * factor), TWO_HOSTS, row)) is True) is is_sound


def test_runs_that_have_nothing_to_compare_are_not_judged():
    def unknown(weight):
        weights = {"w": Sketch((weight, weight), weight)}
        step = Step(frames=(), epsilon=1e-7, before=weights, after=weights)
        return Training({0: RankTraining(steps=(step,))}, 4)

    row = {Topology(4): RunResult(status=Status.PASSED, training=unknown(1.0))}
    assert UnlikeOneHost.judge(Trial(unknown(2.0), TWO_HOSTS, row)) is False
    assert UnlikeOneHost.judge(Trial(unknown(1.0), TWO_HOSTS, row)) is True
