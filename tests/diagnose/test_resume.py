from math import nan

import pytest

from bot.diagnose.judges.training.evidence import Fault, Trial
from bot.diagnose.judges.training.resume import OtherResumption
from bot.probe.protocol import Sketch, Step
from bot.run.topology import Topology
from bot.run.training import RankTraining, Training


@pytest.mark.parametrize(
    ("control", "resumed", "verdict"), [(2, 2, True), (2, nan, Fault), (nan, nan, False)]
)
def test_a_checkpoint_that_holds_nan_on_any_count_is_not_judged(control, resumed, verdict):
    def ranks(norm):
        step = Step(frames=(), epsilon=1e-7, before={"w": Sketch((norm,), norm)}, after={})
        return {0: RankTraining(steps=(step,))}

    training = Training(ranks(resumed), 1, saved=ranks(1), control=ranks(control))
    found = OtherResumption.judge(Trial(training, Topology(1, saved_on=2), {}))
    assert verdict in (found, type(found))
