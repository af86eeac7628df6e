import json
import unittest
from pathlib import Path

import jax
import jax.numpy as jnp
import layers
import numpy as np
import pytest
from absl.testing import parameterized
from jax.experimental import mesh_utils


def data(*shape):
    """Sizes as they come from a file, where no rule can follow them."""
    return jnp.ones(json.loads(json.dumps(shape)))


class PlacingTest(parameterized.TestCase):
    @parameterized.named_parameters(("narrow", 3), ("wide", 5))
    def test_place(self, width):
        layers.place(data(6, width))


class Subtests(unittest.TestCase):
    def test_sizes(self):
        for rows in (8, 2, 16):
            with self.subTest(rows=rows):
                layers.stack(data(rows, 5))


def test_shard_map():
    layers.mapped(data(3, 10))


def test_split():
    layers.pieces(data(6))


def test_own_guard():
    layers.checked(data(2))


def test_fixed_mesh():
    mesh_utils.create_device_mesh((1, 1))


def build(batch=None):
    return layers.place(np.ones((batch or jax.device_count(), 2)))


def test_override():
    build(batch=1)


def test_suppressed():
    layers.place(data(3))  # ranksweep: ignore[indivisible] runs on one host only


@pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices")
def test_ring():
    blocks = np.arange(jax.device_count())
    np.testing.assert_array_equal(layers.there_and_back(blocks), blocks)


@pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices")
@pytest.mark.parametrize("rows", [1, 2])
def test_ring_again(rows):
    blocks = np.arange(rows * jax.device_count())
    assert np.array_equal(layers.there_and_back(blocks), blocks)


@pytest.mark.parametrize("index", range(jax.device_count()))
def test_each_device(index):
    assert ["first", "second"][index]


def test_batch_of_eight():
    layers.place(data(8))


def test_wants_four_devices():
    jax.make_mesh((2, 2), ("a", "b"))


def test_broken_everywhere():
    assert layers.place(data(8)).sum() == 9


def test_gpu_collective():
    layers.exchange(data(jax.device_count() ** 2))


@pytest.mark.skipif(jax.default_backend() != "tpu", reason="needs a TPU")
def test_skipped():
    layers.place(data(1))


@pytest.mark.slow
def test_deselected():
    layers.place(data(1))


def test_missing_dependency():
    if jax.device_count() > 1:
        import no_such_collectives  # noqa: F401


def test_writes_beside_itself():
    Path("out").mkdir()
