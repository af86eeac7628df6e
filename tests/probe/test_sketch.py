import numpy as np
import pytest

from bot.diagnose.judges.training.sketches import distance
from bot.probe.record.summary import CHUNK as SUMMARY_CHUNK
from bot.probe.record.summary import pieces, placed_digest, summarise, unordered_digest
from bot.probe.training.sketch import CHUNK, sketch


@pytest.mark.parametrize("size", [1, 1000, 1025, 2 * CHUNK + 7])
def test_sketches_differ_about_as_their_arrays_do_in_any_one_element(size):
    values = np.random.default_rng(0).normal(size=size).astype("float32")
    for at in {0, size // 2, size - 1}:
        other = values.copy()
        other[at] += 5
        assert distance(*(sketch(pieces(each, CHUNK)) for each in (values, other))) == pytest.approx(5, 1e-3)
    assert sketch(pieces(values, CHUNK)).norm == pytest.approx(np.linalg.norm(values), 1e-5)


def test_digests_of_an_array_that_is_read_in_pieces_still_add_up_and_see_its_end():
    values = np.random.default_rng(0).normal(size=3 * SUMMARY_CHUNK + 1)
    halves = [values * (np.arange(values.size) % 2 == half) for half in (0, 1)]
    assert sum(map(placed_digest, halves)) % 2**64 == placed_digest(values) != placed_digest(values[::-1])
    assert unordered_digest(values[::-1]) == unordered_digest(values)
    assert summarise(values, None).sample != summarise(np.append(values[:-1], 9), None).sample
