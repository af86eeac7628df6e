from math import nan

import pytest

from bot.diagnose.judges.training.evidence import Fault, Trial
from bot.diagnose.judges.training.exact_resume import InexactResumption
from bot.diagnose.judges.training.resume import OtherResumption
from bot.model import Status
from bot.probe.protocol import Sketch, Step
from bot.run.results import RunResult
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


def run(size, starts, first_weight, seeds=None):
    """Makes a step on the four samples from each of `starts`."""

    def steps(rank):
        for number in range(len(starts)):
            before, after = (
                {"w": Sketch((each,), each)} for each in (first_weight + number + n for n in (0, 1))
            )
            random = f"{seeds[rank]} {number}" if seeds else "unused"
            yield Step(frames=(), epsilon=1e-7, before=before, after=after, random=random)

    def samples(rank):
        return tuple(tuple(range(start + rank, start + 4, size)) for start in starts)

    return {rank: RankTraining(steps=(*steps(rank),), samples=samples(rank)) for rank in range(size)}


@pytest.mark.parametrize(
    ("start", "seeds", "said"),
    [(8, "ab", ""), (0, "ab", "after resuming on others"), (8, "aa", "after resuming the same")],
)
def test_a_run_that_ends_as_it_saves_is_judged_by_its_batches_and_random_states(start, seeds, said):
    alone = Training(run(1, (8, 12), 3.0), 1, saved=run(1, (0, 4), 1.0))
    several = Training(run(2, (start, start + 4), 3.0, seeds), 2, saved=run(2, (0, 4), 1.0, "ab"))
    row = {Topology(1, saved_on=1): RunResult(status=Status.PASSED, training=alone)}
    found = InexactResumption.judge(Trial(several, Topology(2, saved_on=2), row))
    assert said in found.detail if said else found is True


@pytest.mark.parametrize("weights", [(1.0, 3.0), (3.0, 1.0), (2.0, 3.0)])
def test_runs_that_left_checkpoints_of_unlike_steps_are_not_compared(weights):
    alone = Training(run(1, (0, 4), weights[0]), 1, saved=run(1, (0, 4), 1.0))
    several = Training(run(2, (8, 12), weights[1]), 2, saved=run(2, (0, 4), 1.0))
    row = {Topology(1, saved_on=1): RunResult(status=Status.PASSED, training=alone)}
    assert InexactResumption.judge(Trial(several, Topology(2, saved_on=2), row)) is False
