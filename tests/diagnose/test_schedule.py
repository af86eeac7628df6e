import pytest

from bot.diagnose.judges.training.evidence import Trial
from bot.diagnose.judges.training.schedule import OtherSchedule
from bot.model import Status
from bot.probe.protocol import Setup, Step
from bot.run.results import RunResult
from bot.run.topology import Topology
from bot.run.training import RankTraining, Training

FLAT, CUT = (1.0,) * 12, (1.0,) * 6 + (0.1,) * 6


def judged(rates, alone, **setup):
    def training(*rates):
        steps = (Step(frames=(), epsilon=1e-7, before={}, after={}),)
        ranks = (RankTraining(Setup(weights={}, **setup), steps, each) for each in rates)
        return Training(dict(enumerate(ranks)), len(rates))

    row = {Topology(1): RunResult(status=Status.PASSED, training=training(alone))}
    return OtherSchedule.judge(Trial(training(*rates), Topology(len(rates)), row))


@pytest.mark.parametrize(
    ("rates", "setup", "said"),
    [
        ((FLAT, CUT), {"is_replicated": True}, "step 7 with a rate of 0.1 and another with 1"),
        ((FLAT, CUT), {}, ""),
        ((FLAT, (0.5,) * 12), {"is_replicated": True}, ""),
        ((CUT, CUT), {}, "the rate is at 10% of its peak"),
        ((CUT, CUT), {"follows_a_metric": True}, ""),
    ],
    ids=["replicas", "stages", "apart from the start", "by the step", "on a plateau"],
)
def test_replicas_share_their_rate_and_only_a_metric_may_give_it_another_curve(rates, setup, said):
    detail = getattr(judged(rates, FLAT, **setup), "detail", "")
    assert said in detail if said else not detail


@pytest.mark.parametrize(
    ("rate", "is_fault"),
    [
        (lambda step, length: min(step / 4, (4 / step) ** 0.5), False),
        (lambda step, length: 0.97**step, False),
        (lambda step, length: min(1, (length - step) / 10), False),
        (lambda step, length: 1 - step / 128, True),
        (lambda step, length: (1 - step / 128) ** 2, True),
        (lambda step, length: 0.5 ** (step // 32), True),
    ],
    ids=["inverse root", "exponential", "final decay", "linear", "polynomial", "milestones"],
)
def test_only_a_decay_that_is_made_for_one_devices_run_is_too_long(rate, is_fault):
    several, one = ([rate(step, length) for step in range(1, length + 1)] for length in (32, 128))
    assert bool(judged([several] * 4, one)) is is_fault
