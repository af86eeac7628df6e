import pytest

from bot.diagnose.judges.training.evidence import Trial
from bot.diagnose.judges.training.schedule import OtherSchedule
from bot.model import Status
from bot.probe.protocol import Setup, Step
from bot.run.results import RunResult
from bot.run.topology import Topology
from bot.run.training import RankTraining, Training

FLAT, CUT = (1.0,) * 12, (1.0,) * 6 + (0.1,) * 6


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
    def training(*rates):
        steps = (Step(frames=(), epsilon=1e-7, before={}, after={}),)
        ranks = (RankTraining(Setup(weights={}, **setup), steps, each) for each in rates)
        return Training(dict(enumerate(ranks)), len(rates))

    row = {Topology(1): RunResult(status=Status.PASSED, training=training(FLAT))}
    detail = getattr(OtherSchedule.judge(Trial(training(*rates), Topology(2), row)), "detail", "")
    assert said in detail if said else not detail
