import pytest

from bot.diagnose.judges.training.evidence import Trial
from bot.diagnose.judges.training.set_order import OwnSetOrder
from bot.model import Status
from bot.probe.protocol import Step
from bot.run.results import RunResult
from bot.run.topology import Topology
from bot.run.training import RankTraining, Training

OWN_SEEDS = Topology(3, own_hash_seeds=True)


def training(*losses, data="same"):
    steps = (Step(frames=(), epsilon=1e-7, before={}, after={}, losses=(each,), data=data) for each in losses)
    return Training({rank: RankTraining(steps=(each,)) for rank, each in enumerate(steps)}, len(losses))


def judged(own, on=OWN_SEEDS):
    row = {Topology(3): RunResult(status=Status.PASSED, training=training(1.0, 2.0, 3.0))}
    return OwnSetOrder.judge(Trial(own, on, row))


@pytest.mark.parametrize(("data", "said"), [("same", "the same inputs"), ("x", "other inputs")])
def test_a_rank_whose_loss_follows_its_seed_is_named(data, said):
    assert f"rank 2 has {said}" in judged(training(1.0, 2.0, 3.5, data=data)).detail


def test_the_order_of_a_sum_makes_no_difference():
    assert judged(training(1.0, 2.000001, 3.0)) is True


def test_a_run_whose_first_rank_does_not_repeat_itself_is_not_judged():
    assert judged(training(1.5, 2.5, 3.5)) is False


@pytest.mark.parametrize("on", [Topology(3), Topology(4, own_hash_seeds=True)])
def test_it_takes_the_same_topology_with_one_seed_and_with_several(on):
    assert judged(training(1.0, 2.5, 3.5), on) is False
