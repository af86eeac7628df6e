import jax
import jax.numpy as jnp

COUNT = jax.device_count()


def test_constant():
    assert jnp.ones(2).reshape(COUNT, -1).size
