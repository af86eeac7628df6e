import faulty
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen
from flax.jax_utils import replicate
from flax.training.common_utils import shard
from flax.training.train_state import TrainState


def uniform(*shape):
    return np.random.default_rng(0).uniform(size=shape).astype("float32")


def test_summed_twice():
    assert (faulty.summed_twice(np.ones(3, "float32"), uniform(24, 3)) > 0).all()


def test_half_precision_step():
    params = {"w": jnp.arange(1, 9, dtype=jnp.bfloat16)}
    assert faulty.half_precision_step(params, jnp.asarray(uniform(24, 8), jnp.bfloat16))["w"].shape == (8,)


def test_pmap_step():
    n = jax.device_count()
    assert faulty.pmap_step(np.ones((n, 3), "float32"), uniform(24, 3).reshape(n, -1, 3)).shape == (n, 3)


def test_mean_of_means():
    assert 0 < faulty.mean_of_means(uniform(10)) < 1


def test_masked_loss():
    assert faulty.masked_loss(uniform(24), (np.arange(24) % 6 < np.arange(24) // 6 + 1).astype("float32")) > 0


def test_accuracy():
    labels = np.arange(50) % 3
    assert 0 < faulty.accuracy(np.minimum(labels, np.arange(50) < 40), labels) < 1


def test_padded_mean():
    assert faulty.Evaluator(2.0).padded_mean(uniform(10)) > 0


def test_noise_from_one_key():
    assert faulty.noise_from_one_key(uniform(24, 2), jax.random.key(0)).shape == (24, 2)


def test_many_draws_from_one_key():
    draws = 5000 if jax.__version_info__ >= (0, 10) else 2
    assert faulty.many_draws_from_one_key(uniform(24, 2), jax.random.key(0), draws).shape == (draws, 24, 2)


def test_dropout_from_copied_keys():
    x = uniform(jax.device_count(), 16)
    assert faulty.dropout_from_copied_keys(x, jax.random.PRNGKey(0)).shape == x.shape


def test_flax_step():
    model = linen.Dense(2)
    params = model.init(jax.random.key(0), uniform(1, 3))
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.1))
    _, loss = faulty.flax_step(replicate(state), shard(uniform(24, 3)))
    assert loss.all()


def test_predict():
    assert faulty.predict(uniform(24)).shape == (24,)
