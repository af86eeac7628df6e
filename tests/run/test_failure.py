"""How frameworks say that a size does not divide. PyTorch's messages are those of 2.13 over gloo."""

from pathlib import Path

import pytest

from bot.probe import errors
from bot.probe.project import Project
from bot.probe.protocol import Raised
from bot.render.failures import describe
from bot.run.failure import Failure


def raised_by(function, *args):
    with pytest.raises(Exception) as raised:
        function(*args)
    return errors.describe(raised.value, Project(str(Path(__file__).parent)))


def read(raised):
    failure = Failure.of(raised, 4)
    return describe(failure) if failure.indivisible else None


def chunk_of(x, rank, ranks):
    pieces = x.chunk(ranks, dim=-1)
    return pieces[rank]


def test_a_rank_that_chunk_leaves_no_piece():
    import torch

    assert read(raised_by(chunk_of, torch.zeros(4, 6), 3, 4)) == "axis 1 has size 6 and is split 4 ways"
    assert read(raised_by(chunk_of, torch.zeros(4, 7), 4, 4)) is None
    assert Failure.of(raised_by(torch.zeros(6).unflatten, 0, (4, -1)), 4).indivisible.size == 6


def check_degree(world_size, degree):
    assert world_size % degree == 0


@pytest.mark.parametrize(("count", "too_few"), [(2, True), (6, False)])
def test_a_degree_may_only_ask_for_more_ranks(count, too_few):
    said = [f"The world size ({count}) must be divisible by 'group_size=4'", "dp(1) * tp(4) != WORLD_SIZE"]
    failures = [raised_by(check_degree, count, 4), *(Raised("ValueError", m) for m in said)]
    assert [Failure.of(each, count).wants_more_devices for each in failures] == [too_few] * 3


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("ProcessGroupGloo::scatter: Incorrect input list size 3. Input list size should be 4", "3 pieces"),
        ("::allgather: invalid output tensor list at index 0 (expected length 4, got 3)", "3 pieces"),
        ("Check failed: outputShape[0] * worldSize == inputShape[0] (4 vs. 6).", "axis 0 has size 6"),
        ("dimension 0 (size 6) is not evenly divisible by mesh dimension 0 (size 4).", "axis 0 has size 6"),
    ],
)
def test_collectives_and_dtensor_refuse_a_size(message, text):
    assert text in read(Raised("RuntimeError", message))


def test_numpy_and_pytorch_reshapes_are_read():
    import numpy
    import torch

    for failure in map(raised_by, [lambda: numpy.ones(6).reshape(4, -1), lambda: torch.ones(6).view(4, -1)]):
        text = read(failure)
        assert text == "an array of size 6 does not fit (4, -1), whose axis 0 splits it 4 ways"


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (
            "Sharding NamedSharding(mesh=Mesh('a': 2, 'b': 1, 'c': 2), spec=P(None, ('a', 'b', 'c'))) "
            "implies that array axis 1 is partitioned 4 times, but the dimension size is 5",
            'axis 1 has size 5; mesh axis "a" x "c" splits it 4 ways',
        ),
        (
            "array axis 0 is partitioned 4 times, but does not evenly divide the dimension size 6. "
            "spec=P('d', None)",
            'axis 0 has size 6; mesh axis "d" splits it 4 ways',
        ),
        (
            "operand scatter dimension size 6 must be divisible by shard_count 4",
            "the scattered axis has size 6 and is split 4 ways",
        ),
        (
            "split_axis (6) has to be divisible by the size of the named axis d (4)",
            "the split axis of all_to_all has size 6 and is split 4 ways",
        ),
        ("6 heads are not divisible by 4", "Error: 6 heads are not divisible by 4"),
        ("assert 'divisible' == 'whole'", None),
    ],
)
def test_other_wordings_of_indivisibility(message, text):
    assert read(Raised("Error", message)) == text
