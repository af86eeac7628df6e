"""How PyTorch's ranks say that a size does not divide. The messages are those of PyTorch 2.13 over gloo."""

from pathlib import Path

import pytest

from bot.diagnose.indivisible import read_failure
from bot.probe.failure import describe
from bot.probe.job import Project
from bot.run.results import HANG, Failure


def raised_by(function, *args):
    with pytest.raises(Exception) as raised:
        function(*args)
    return Failure.model_validate(describe(raised.value, Project(str(Path(__file__).parent))))


def chunk_of(x, rank, ranks):
    pieces = x.chunk(ranks, dim=-1)
    return pieces[rank]


def test_a_rank_that_chunk_leaves_no_piece():
    import torch

    reading = read_failure(raised_by(chunk_of, torch.zeros(4, 6), 3, 4), 4)
    assert reading.text == "axis 1 has size 6 and is split 4 ways"
    assert read_failure(raised_by(chunk_of, torch.zeros(4, 7), 4, 4), 4) is None
    assert read_failure(raised_by(torch.zeros(6).unflatten, 0, (4, -1)), 4).size == 6


def check_degree(world_size, degree):
    assert world_size % degree == 0


@pytest.mark.parametrize(("count", "too_few"), [(2, True), (6, False)])
def test_a_degree_may_only_ask_for_more_ranks(count, too_few):
    said = [f"The world size ({count}) must be divisible by 'group_size=4'", "dp(1) * tp(4) != WORLD_SIZE"]
    failures = [raised_by(check_degree, count, 4), *(Failure(type="ValueError", message=m) for m in said)]
    assert [read_failure(each, count).too_few for each in failures] == [too_few] * 3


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
    assert text in read_failure(Failure(type="RuntimeError", message=message), 4).text


@pytest.mark.parametrize(
    ("op", "sizes", "is_read"),
    [("all_gather", (4, 2), True), ("all_gather", (2, 4), False), ("all_reduce", (4, 2), False)],
)
def test_a_hang_is_indivisible_only_with_the_sizes_of_a_cut(op, sizes, is_read):
    waits = zip(("0-1", "2-3"), sizes, strict=True)
    picture = "; ".join(f"ranks {who} wait in {op} of {size} float32 at a.py:1" for who, size in waits)
    assert bool(read_failure(Failure(type=HANG, message=picture), 4)) == is_read
