"""Each second test meets the count only through what the first has left behind."""

import functools
import threading
import unittest

import jax
import jax.numpy as jnp
import pytest
from diary import note

note("hidden-collected")
MEMO, LEFT = {}, []


@functools.cache
def remembered():
    return jax.local_device_count()


def memoised():
    if not MEMO:
        MEMO["devices"] = jax.local_devices()
    return len(MEMO["devices"])


@jax.jit
def traced(x):
    return x.reshape(jax.device_count(), -1)


@pytest.fixture(scope="module")
def shared():
    return jax.device_count()


def test_blind():
    note("blind")
    assert jnp.ones(3).sum() == 3 and jax.devices()[0].platform == "cpu"


@pytest.mark.parametrize("turn", [1, 2])
def test_cached_call(turn):
    assert jnp.ones(2).reshape(remembered(), -1).size


@pytest.mark.parametrize("turn", [1, 2])
def test_memo(turn):
    assert jnp.ones(2).reshape(memoised(), -1).size


@pytest.mark.parametrize("turn", [1, 2])
def test_jit(turn):
    assert traced(jnp.ones(2)).size


@pytest.mark.parametrize("turn", [1, 2])
def test_fixture(shared, turn):
    assert jnp.ones(2).reshape(shared, -1).size


def test_client():
    assert jnp.ones(2).reshape(jnp.ones(1).device.client.device_count(), -1).size


class TestSetUp(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.count = jax.device_count()

    def test_first(self):
        assert jnp.ones(2).reshape(self.count, -1).size

    def test_second(self):
        assert jnp.ones(2).reshape(self.count, -1).size


def test_blind_after_others_were_turned_back():
    note("blind-later")


@pytest.mark.parametrize("turn", [1, 2])
def test_thread(turn):
    if not LEFT:
        asking = threading.Thread(target=lambda: LEFT.append(jax.device_count()))
        asking.start()
        asking.join()
    assert jnp.ones(2).reshape(LEFT[0], -1).size
