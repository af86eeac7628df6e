import functools

import jax
import jax.numpy as jnp
import pytest


@functools.cache
def count_or_one():
    try:
        return jax.device_count()
    except BaseException:
        return 1


@pytest.mark.parametrize("turn", [1, 2])
def test_swallowed(turn):
    assert jnp.ones(2).reshape(count_or_one(), -1).size
