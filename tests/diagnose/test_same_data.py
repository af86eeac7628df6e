import pytest

from bot.diagnose.judges.training.evidence import Fault, Trial
from bot.diagnose.judges.training.same_data import SameData
from bot.probe.protocol import Setup, Step, Trained
from bot.run.topology import Topology
from bot.run.training import TrainingTracker


@pytest.mark.parametrize(
    ("setup", "losses", "is_fault"),
    [
        ({}, (1.0, 1.0), True),
        ({}, (float("nan"), float("nan")), True),
        ({}, (1.0, 2.0), False),
        ({"loader": "Images"}, (1.0, 2.0), True),
        ({"is_steady": False}, (1.0, 2.0), True),
    ],
)
def test_ranks_that_sample_for_themselves_from_equal_prompts_do_not_repeat_each_other(
    setup, losses, is_fault
):
    tracker = TrainingTracker()
    for rank, loss in enumerate(losses):
        step = Step(frames=(), epsilon=1e-7, data="prompts", losses=(loss,), before={}, after={})
        tracker.take(Trained(f"trainer {rank}", rank, 2, step, Setup(weights={}, **setup)))
    assert isinstance(SameData.judge(Trial(tracker.training(), Topology(2), {})), Fault) is is_fault
