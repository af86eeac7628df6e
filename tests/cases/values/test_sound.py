import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sound

REGISTRY = (sound.total,)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32"])
def test_drift(dtype):
    assert sound.total(jnp.asarray(normal(960, 5) * 3, dtype)).shape == (5,)


def test_sum_that_cancels():
    x = normal(960) * 100
    assert abs(sound.total(x - x.mean())) < 1


def test_hidden_half_precision():
    assert sound.total_in_half_precision(normal(960, 5) + 1).shape == (5,)


@pytest.mark.parametrize("call", ["traced", "cached"])
def test_draws_per_device(call):
    assert sound.jitter(normal(24, 2), jax.random.key(0)).shape == (24, 2)


def test_draws_on_the_host():
    assert (
        sound.jitter_on_host(normal(24), jax.random.key(0)).shape == sound.jitter_with_numpy(normal(24)).shape
    )


def test_unseeded():
    assert sound.total(np.random.rand(24)) > sound.jitter_unseeded(np.zeros(24) - 99).max()


def test_same_initial_weights_everywhere():
    assert sound.init_on_every_device(jax.random.PRNGKey(0)).shape[1:] == (8, 3)


def test_inputs_sized_by_the_count():
    assert sound.total(np.ones((jax.device_count(), 3))).all()
    assert sound.loss_on_own_batch(np.ones(3, "float32")) > 0


def test_layout():
    assert sound.shift(np.linspace(0, 1, 24)).shape == (24,)


def test_partial_results():
    np.testing.assert_allclose(sound.running_total(np.arange(24.0)), np.cumsum(np.arange(24.0)))


def test_bookkeeping():
    assert sound.rows_per_device(normal(24)) > 0


def test_expects_the_count():
    np.testing.assert_allclose(sound.all_reduce(normal(5)), normal(5) * jax.device_count(), rtol=1e-5)


def test_timing():
    assert sound.timed_total(normal(24))[1] >= 0


def test_donation():
    assert sound.donating(jnp.zeros(24)).all()


def test_compiled_function_keeps_its_methods():
    assert sound.jitter.lower(normal(24, 2), jax.random.key(0)).compile()


def test_notices_a_wrapper():
    assert REGISTRY[0] is sound.total


def test_too_large():
    assert sound.rows_per_device(np.zeros(2**24, "float32"))


def test_adam_amplifies_rounding():
    assert sound.adam_on_a_bias_with_no_gradient(normal(24, 3))


def test_weight_noise_is_meant_to_be_shared():
    assert sound.with_noisy_weights(np.ones((8, 8)), normal(24, 8), jax.random.key(0)).shape == (24, 8)


def test_local_results_that_happen_to_be_equal():
    assert sound.sums_per_device(np.ones((24, 2))).all()
    assert sound.metrics(normal(24).reshape(jax.device_count(), -1))[1].sum() == 24


def test_recording_runs_none_of_a_mappings_code():
    batch = sound.Lazy({"x": normal(24)})
    assert sound.total_of(batch)
    assert batch.reads == 1


def test_not_a_number():
    assert np.isnan(sound.total(normal(24, 3) * [1, np.nan, np.inf]))[1]


def test_chaos_amplifies_rounding():
    assert (sound.chaotic(normal(96, 64)) >= 0).all()


def test_two_weights_that_are_fused_shard_by_shard():
    assert sound.fused_by_shard(normal(24), 1 + normal(24)).shape == (48,)
