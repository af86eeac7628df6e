from types import SimpleNamespace

import numpy as np

from bot.probe.frameworks.jax.training.calls import _own_shards, _samples
from bot.probe.training.sketch import identifying, row_digests


def test_samples_that_are_replicated_along_a_model_axis_count_once_over_all_hosts():
    def host(*replicas):
        shards = [SimpleNamespace(data=np.ones((2, 3)), replica_id=each) for each in replicas]
        return SimpleNamespace(
            is_fully_addressable=False, is_fully_replicated=False, addressable_shards=shards
        )

    assert [len(_samples(host(*each), False)) for each in ((0, 1), (0, 0))] == [2, 4]
    assert not _own_shards(host(1, 1))


def test_a_sample_of_one_number_in_each_column_is_told_apart_by_all_columns():
    users, items, table = np.array([1, 1, 1]), np.array([5, 6, 5]), np.eye(3)
    first, second, third = row_digests(identifying([users, table, items]))
    assert first == third != second
    assert row_digests(identifying([table, users])) == row_digests(identifying([table, items]))
