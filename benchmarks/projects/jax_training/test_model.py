import jax
import numpy as np
import pytest
from model import init, loss, predict, shard, step


@pytest.fixture
def params():
    return init(jax.random.key(0), 4)


def batch():
    x = np.linspace(-1, 1, 96, dtype="float32").reshape(24, 4)
    return x, x.sum(axis=1)


def test_init(params):
    assert params["hidden"].shape == (4, 4)


def test_predict(params):
    assert predict(params, batch()[0]).shape == (24,)


def test_sharded_step(params):
    assert loss(step(params, *shard(batch())), *batch()) < loss(params, *batch())


def test_sharded_prediction(params):
    x, _ = batch()
    np.testing.assert_allclose(jax.jit(predict)(params, shard(x)), predict(params, x), atol=1e-5)
