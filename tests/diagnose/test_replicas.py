import pytest

from bot.diagnose.judges.training.evidence import Fault, Trial
from bot.diagnose.judges.training.replicas import DriftingReplicas, is_on_purpose
from bot.probe.protocol import Location, Setup, Sketch, Step, Trained, Weight
from bot.run.topology import Topology
from bot.run.training import TrainingTracker


@pytest.mark.parametrize(("path", "is_meant"), [("tests/test_ddp.py", True), ("trainer.py", False)])
def test_only_a_test_s_own_communication_hook_excuses_replicas_that_drift(tree, path, is_meant):
    head, tracker = tree({path: "model.register_comm_hook(None, hook)"}), TrainingTracker()
    step = Step(frames=(Location(path, 1),), rates=(0.1,), epsilon=1e-7, before={}, after={})
    for rank in range(2):
        tracker.take(Trained(f"trainer {rank}", rank, 2, step, Setup(weights={}), 0.1))
    assert is_on_purpose(tracker.training(), head) is is_meant


@pytest.mark.parametrize("is_averaged", [False, True])
def test_another_optimizers_equal_weights_do_not_show_that_replicas_met_again(is_averaged):
    tracker, setup = TrainingTracker(), Setup(weights=dict.fromkeys("gd", Weight((2,))), is_replicated=True)
    for rank in range(2):
        updates = ("g", 1, 2 + rank), ("d", 1, 2), ("g", 2.5 if is_averaged else 2 + rank, 4 + rank)
        for name, *values in updates:
            before, after = ({name: Sketch((each,), each)} for each in values)
            step = Step(frames=(), optimizer="gd".index(name), epsilon=1e-7, before=before, after=after)
            tracker.take(Trained(f"trainer {rank}", rank, 2, step, setup))
    verdict = DriftingReplicas.judge(Trial(tracker.training(), Topology(2), {}))
    assert isinstance(verdict, Fault) is not is_averaged


@pytest.mark.parametrize(
    ("on", "setup", "is_fault"),
    [
        (Topology(4, 2), {}, True),
        (Topology(4, 2), {"why": "its devices hold different weights"}, False),
        (Topology(4, 2), {"is_replicated": False}, False),
        (Topology(2, 2), {}, False),
    ],
    ids=["copies", "shards", "no axis", "one device on each"],
)
def test_jax_hosts_whose_devices_hold_copies_must_begin_alike(on, setup, is_fault):
    tracker, setup = TrainingTracker(), Setup(weights={"w": Weight((2,))}, **{"is_replicated": True, **setup})
    for host in range(2):
        before, after = ({"w": Sketch((each + host,), each + host)} for each in (1, 2))
        step = Step(frames=(), epsilon=1e-7, before=before, after=after)
        tracker.take(Trained(f"host {host}", host, 2, step, setup))
    assert isinstance(DriftingReplicas.judge(Trial(tracker.training(), on, {})), Fault) is is_fault


@pytest.mark.parametrize(("rate", "said"), [(0.1, "was not reduced"), (0.05, "different learning rates")])
def test_replicas_that_drift_are_told_their_cause(rate, said):
    tracker, setup = TrainingTracker(), Setup(weights={"w": Weight((2,))}, is_replicated=True)
    for rank, own in enumerate((0.1, rate)):
        before, after = ({"w": Sketch((each,), each)} for each in (1, 2 + rank))
        step = Step(frames=(), rates=(own,), epsilon=1e-7, before=before, after=after)
        tracker.take(Trained(f"trainer {rank}", rank, 2, step, setup))
    assert said in DriftingReplicas.judge(Trial(tracker.training(), Topology(2), {})).detail
