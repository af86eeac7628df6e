import pytest

from bot.diagnose.judges.training.replicas import is_on_purpose
from bot.probe.protocol import Location, Setup, Step, Trained
from bot.run.training import TrainingTracker


@pytest.mark.parametrize(("path", "is_meant"), [("tests/test_ddp.py", True), ("trainer.py", False)])
def test_only_a_test_s_own_communication_hook_excuses_replicas_that_drift(tree, path, is_meant):
    head, tracker = tree({path: "model.register_comm_hook(None, hook)"}), TrainingTracker()
    step = Step(frames=(Location(path, 1),), rates=(0.1,), epsilon=1e-7, before={}, after={})
    for rank in range(2):
        tracker.take(Trained(f"trainer {rank}", rank, 2, step, Setup(weights={}), 0.1))
    assert is_on_purpose(tracker.training(), head) is is_meant
