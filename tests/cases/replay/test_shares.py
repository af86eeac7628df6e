import os
import sqlite3
import tempfile
from types import SimpleNamespace
from unittest import mock

import faulty
import jax.numpy as jnp
import numpy as np
import sound
import torch


def outside(name):
    """A folder that outlives the sweep."""
    return tempfile.mkdtemp(prefix=f"{name}-", dir=os.environ["OUTSIDE"])


def test_list_share():
    assert faulty.list_share(list("abcdefgh"), 0, 2) == list("abcd")


def test_all_shares():
    assert len(faulty.all_shares(np.zeros((2, 24)), 2)) == 2


def test_packed():
    assert len(faulty.packed(torch.zeros(12), torch.tensor([0, 4, 12]), cp_rank=0, cp_size=2)) == 6


def test_clamped():
    assert faulty.clamped(jnp.zeros(10), 1, 2).shape == (5,)


def test_batch_share():
    batch = {"ids": torch.zeros(8, 3, dtype=torch.long), "mask": torch.ones(8, 3, dtype=torch.bool)}
    assert len(faulty.batch_share(batch, 1, 2)["mask"]) == 4


def test_weak_guard():
    assert len(faulty.weak_guard(np.zeros(48), 0, 2)) == 24


def test_bounds():
    assert faulty.bounds(10, 1, 4) == (2, 4)


def test_asks_the_group():
    with mock.patch.multiple(torch.distributed, get_rank=lambda: 1, get_world_size=lambda: 2):
        assert len(faulty.asks_the_group(torch.zeros(8))) == 4


def test_stacked():
    assert faulty.stacked(np.arange(24)).size == 24


def test_versioned():
    assert faulty.versioned([1, 2, 3, 4], 0, 2) == [1, 2]


def test_logged():
    assert faulty.logged([1, 2, 3, 4], 0, 2, os.path.join(outside("logged"), "log")) == [1, 2]


def test_sampler():
    assert list(faulty.Sampler(["a"] * 8, num_replicas=2, rank=1)) == [4, 5, 6, 7]


def test_splitter():
    assert faulty.Splitter(0, 2).split(torch.zeros(3, 16, dtype=torch.bfloat16)).shape == (3, 8)


def test_configured():
    assert len(faulty.Configured().take(np.zeros(16))) == 16


def test_layers_of():
    assert faulty.layers_of(SimpleNamespace(num_layers=4, pipeline_parallel_size=2), 1) == [2, 3]


def test_own_part():
    with faulty.State().own_part([1, 2, 3, 4]) as part:
        assert len(part) == 4


def test_rounds():
    assert len(list(faulty.Rounds(sound.Corpus(21)))) == 11


def test_indices():
    assert len(list(faulty.Indices(torch.utils.data.TensorDataset(torch.zeros(11))))) == 11


def test_sound_samplers():
    corpus = sound.Corpus(11)
    for kind in (sound.Strided, sound.Filled, sound.Even, sound.Drawn, sound.Endless):
        assert next(iter(kind(corpus, 0, 2)))
    for drop_last in (True, False):
        assert len(list(sound.Optional(corpus, 1, 2, drop_last))) == 5
    with sound.lent([1, 2, 3, 4], 0, 2) as part:
        assert part == [1, 3]


def test_sound_functions():
    x = np.arange(8.0)
    assert len(sound.zero_padded(x, 0, 2)) == len(sound.wrapped(range(8), 0, 2)) == 4
    assert sound.last_repeated(np.zeros((8, 3)), 2).shape == (2, 4, 3)
    assert len(sound.refusing(torch.zeros(8), 0, 2)) == len(sound.warning(x, 0, 2)) == 4
    assert len(sound.with_replicated(x, np.ones(5), 0, 2)[0]) == len(sound.declared(x, 0, 2)) == 4
    assert len(sound.with_remainder(x, 0, 2)[0]) == len(sound.one_step(x, 4, 0, 2)) == 4
    assert len(sound.with_halo(x, 0, 2)) == 5
    assert sound.padded_sum(x, 0, 2) == 6
    assert sound.low_rank(np.eye(4), 1, 4).shape == (4, 1)
    assert len(sound.unpadded([torch.zeros(4), torch.ones(4)], 8, 2)) == 8
    assert sound.first_devices([0, 1], 2) == [0, 1]
    assert len(sound.few_heads([0, 1], 0, 2)) == len(sound.documented([0, 1], 0, 2)) == 1
    assert len(sound.Derived().take(x)) == 4


def test_effects():
    folder = outside("effects")
    assert len(sound.saving(torch.zeros(4), 0, 2, folder)) == 2
    assert len(sound.removing([1, 2, 3, 4], 0, 2, os.path.join(folder, "0-of-2.pt"))) == 2
    database = sqlite3.connect(os.path.join(folder, "calls.db"))
    database.execute("create table calls (count)")
    assert len(sound.inserting([1, 2, 3, 4], 0, 2, database)) == 2


def test_too_large():
    assert len(sound.refusing(torch.zeros(2**21), 0, 2)) == 2**20


def test_offsets_are_no_data():
    assert len(sound.by_document(np.arange(16.0), np.array([0, 8, 12]), 0, 2)[0]) == 6


def test_a_sampler_pads_each_group():
    assert len([*sound.Grouped([[*range(11)], [11, 12, 13]], 0, 2)]) == 8


def test_the_constructor_refuses():
    with mock.patch.multiple("torch.distributed", get_rank=lambda: 0, get_world_size=lambda: 2):
        checked = sound.Checked(8)
    assert checked.own() == [0, 1, 2, 3]


def test_a_gathers_gradient_divides():
    assert len(sound.Gather.backward(SimpleNamespace(rank=0, world_size=2), torch.ones(8))) == 4
