import pytest

from bot.policy.gpu import Pool
from bot.service.lane.pools import PoolJob, fair_order, free_slot, pool_key, position_range, smallest_fit


def pool(name, gpus, runs_on="gpu"):
    return Pool(name=name, gpus=gpus, runs_on=runs_on)


@pytest.mark.parametrize(
    ("gpus", "chosen"), [(1, "two"), (2, "two"), (3, "four"), (8, "eight"), (16, "eight")]
)
def test_smallest_pool_that_fits_or_else_the_largest(gpus, chosen):
    pools = [pool("eight", 8), pool("four", 4), pool("also-four", 4), pool("two", 2)]

    assert smallest_fit(pools, gpus).name == chosen


def test_runners_are_shared_by_their_labels_within_one_owner():
    ours = pool_key(1, pool("a", 8, ["self-hosted", "X8"]))

    assert ours == pool_key(1, pool("b", 8, ["x8", "self-hosted"]))
    assert ours not in (pool_key(2, pool("a", 8, ["self-hosted", "X8"])), pool_key(1, pool("a", 8, ["x8"])))


def test_repositories_take_turns_and_a_running_job_counts_as_one():
    flood = [PoolJob(1, 10, 1, slot=0), *(PoolJob(id, 10, 1) for id in (2, 3, 4))]

    order = fair_order([*flood, PoolJob(5, 20, 1), PoolJob(6, 20, 1)], {10: 100})

    assert [job.id for job in order] == [5, 6, 2, 3, 4]


def test_idle_pool_goes_to_the_repository_served_longest_ago():
    waiting = [PoolJob(1, 10, 1), PoolJob(2, 20, 1), PoolJob(3, 30, 1)]

    assert [job.id for job in fair_order(waiting, {10: 200, 20: 100})] == [3, 2, 1]


def test_lowered_limit_counts_jobs_in_slots_above_it():
    running = [PoolJob(1, 10, 4, slot=3)]

    assert (free_slot(PoolJob(2, 10, 1), running), free_slot(PoolJob(2, 10, 2), running)) == (None, 0)


def test_positions_are_exact_near_the_front_and_always_true():
    assert [position_range(3), position_range(4), position_range(12), position_range(50)] == [
        range(3, 4),
        range(4, 7),
        range(7, 13),
        range(49, 97),
    ]
    assert all(position in position_range(position) for position in range(1, 200))
