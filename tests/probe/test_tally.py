import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DistributedSampler

from bot.probe.replay.tally import tally

lengths, counts = st.integers(1, 60), st.integers(2, 8)


def tallied(shares, length):
    shares = [np.array(list(share), "int64") for share in shares]
    return tally(shares, shares, (length,), len(shares), pads=False)


@given(lengths, counts)
def test_floor_division_loses_exactly_the_remainder(length, count):
    each = length // count
    result = tallied([range(rank * each, (rank + 1) * each) for rank in range(count)], length)
    assert (result.lost.tolist(), result.repeated.size) == (list(range(each * count, length)), 0)


@given(lengths, counts)
def test_uneven_shares_add_up(length, count):
    assert tallied(np.array_split(np.arange(length), count), length).is_whole


@given(lengths, counts, st.booleans())
def test_the_padding_of_a_distributed_sampler_is_no_repeat(length, count, shuffle):
    samplers = [DistributedSampler(range(length), count, rank, shuffle) for rank in range(count)]
    assert tallied(samplers, length).is_whole


def test_overlapping_and_replicated_shares_are_repeats():
    assert tallied([range(4), range(4, 8), range(6, 10)], 10).repeated.tolist() == [6, 7]
    assert tallied([range(4), range(4)], 4).repeated.size == 4
