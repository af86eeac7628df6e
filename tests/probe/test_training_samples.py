from types import SimpleNamespace

import numpy as np

from bot.probe.frameworks.jax.training.calls import _own_shards, _samples


def test_samples_that_are_replicated_along_a_model_axis_count_once_over_all_hosts():
    def host(*replicas):
        shards = [SimpleNamespace(data=np.ones((2, 3)), replica_id=each) for each in replicas]
        return SimpleNamespace(
            is_fully_addressable=False, is_fully_replicated=False, addressable_shards=shards
        )

    assert [len(_samples(host(*each), False)) for each in ((0, 1), (0, 0))] == [2, 4]
    assert not _own_shards(host(1, 1))
