"""Which samples a run trains on, beside one device's."""

import random

import pytest

from bot.diagnose.judges.training.evidence import Fault, Trial
from bot.diagnose.judges.training.resume import OtherResumption
from bot.diagnose.judges.training.samples import LostSamples
from bot.model import Status
from bot.probe.protocol import Setup, Sketch, Step
from bot.run.results import RunResult
from bot.run.topology import Topology
from bot.run.training import RankTraining, Training

SAMPLES, BATCH = 250, 8


def ranks_of(orders, norm=1.0):
    step = Step(frames=(), epsilon=1e-7, before={"weight": Sketch((1.0,), norm)}, after={})
    batches = ([tuple(each[at : at + BATCH]) for at in range(0, len(each), BATCH)] for each in orders)
    return {
        rank: RankTraining(Setup(weights={}), (step,), samples=tuple(own)) for rank, own in enumerate(batches)
    }


def shuffled(*seed):
    return random.Random(str(seed)).sample(range(SAMPLES), SAMPLES)


def whole_batches(order):
    return order[: len(order) // BATCH * BATCH]


def judged(epoch_of, size, epochs=2, **fields):
    def run(size, **fields):
        orders = (
            [each for epoch in range(epochs) for each in epoch_of(epoch, rank, size)] for rank in range(size)
        )
        return Training(ranks_of(orders), size, **fields)

    row = {Topology(1): RunResult(status=Status.PASSED, training=run(1))}
    return LostSamples.judge(Trial(run(size, **fields), Topology(size), row))


def seeded_by_rank(epoch, rank, size):
    return shuffled(epoch, rank)[rank::size]


def shared_out_twice(epoch, rank, size):
    return shuffled(epoch)[rank::size][rank::size]


SOUND = {
    "padded": lambda epoch, rank, size: (shuffled(epoch) * 2)[rank::size][: -(-SAMPLES // size)],
    "drop_last": lambda epoch, rank, size: whole_batches(shuffled(epoch)[rank::size][: SAMPLES // size]),
    "drop_last, unshuffled": lambda epoch, rank, size: whole_batches(shuffled()[rank::size]),
    "all data on each rank": lambda epoch, rank, size: shuffled(epoch, rank),
    "pairs of tensor-parallel ranks": lambda epoch, rank, size: shuffled(epoch)[rank // 2 :: size // 2 or 1],
}


@pytest.mark.parametrize("size", [2, 4, 8])
@pytest.mark.parametrize("name", SOUND)
def test_sound_ways_of_sharing_out_an_epoch_pass(name, size):
    assert judged(SOUND[name], size) is True


@pytest.mark.parametrize("size", [2, 4, 8])
def test_ranks_that_take_shares_of_different_shuffles_leave_samples_out(size):
    assert "are ones that another rank has too" in judged(seeded_by_rank, size).detail


@pytest.mark.parametrize("size", [2, 4, 8])
@pytest.mark.parametrize("name", ["padded", "all data on each rank", "pairs of tensor-parallel ranks", None])
def test_data_that_holds_some_samples_twice_is_judged_alike(name, size):
    epoch_of = SOUND.get(name, seeded_by_rank)
    verdict = judged(lambda *who: [each % 200 for each in epoch_of(*who)], size)
    assert verdict is True if name else "are ones that another rank has too" in verdict.detail


def test_data_that_is_shared_out_twice_is_found_only_in_a_whole_run():
    assert "no rank ever gets" in judged(shared_out_twice, 4).detail
    assert "no rank ever gets" not in judged(shared_out_twice, 4, is_stopped=True).detail


@pytest.mark.parametrize(
    ("epoch_of", "epochs"),
    [
        (seeded_by_rank, 1),
        (lambda *seed: random.Random(str(seed)).choices(range(SAMPLES), k=SAMPLES), 2),
        (lambda epoch, rank, size: [each + SAMPLES * rank for each in shuffled(epoch)], 2),
    ],
    ids=["one epoch", "drawn with replacement", "made by each rank"],
)
def test_data_that_shows_no_epoch_of_one_set_is_not_judged(epoch_of, epochs):
    assert judged(epoch_of, 4, epochs) is False


@pytest.mark.parametrize(
    ("batch", "place", "is_fault"),
    [
        (lambda size: 8, lambda size, saved_on: 80, False),
        (lambda size: 8, lambda size, saved_on: 80 // saved_on, True),
        (lambda size: 2 * size, lambda size, saved_on: 20 * saved_on, False),
        (lambda size: 2 * size, lambda size, saved_on: 20 * size, True),
    ],
    ids=["counts all samples", "counts its own samples", "has a batch that grows", "counts its steps"],
)
def test_a_run_must_resume_after_the_samples_that_it_has_had(batch, place, is_fault):
    def run(size, start, norm):
        return ranks_of(([*range(start, start + batch(size))][rank::size] for rank in range(size)), norm)

    def resumed(size, saved_on):
        saved, control = run(saved_on, 0, 1.0), run(saved_on, place(saved_on, saved_on), 2.0)
        return Training(run(size, place(size, saved_on), 2.0), size, saved=saved, control=control)

    row = {Topology(4, saved_on=2): RunResult(status=Status.PASSED, training=resumed(4, 2))}
    verdict = OtherResumption.judge(Trial(resumed(2, 4), Topology(2, saved_on=4), row))
    assert (isinstance(verdict, Fault), bool(verdict)) == (is_fault, True)


@pytest.mark.parametrize(("draw", "is_fault"), [("choices", False), ("sample", True)])
def test_samples_that_are_drawn_with_replacement_have_no_place_to_resume_at(draw, is_fault):
    def resumed(size, saved_on):
        saved = ranks_of(getattr(random.Random(rank), draw)(range(60), k=40) for rank in range(saved_on))
        ranks, control = (ranks_of([[start]] * n, 2.0) for start, n in ((0, size), (1, saved_on)))
        return Training(ranks, size, saved=saved, control=control)

    row = {Topology(4, saved_on=2): RunResult(status=Status.PASSED, training=resumed(4, 2))}
    verdict = OtherResumption.judge(Trial(resumed(2, 4), Topology(2, saved_on=4), row))
    assert (isinstance(verdict, Fault), bool(verdict)) == (is_fault, True)
