"""Training steps. Each is sound unless it is told a fault."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

ADAM = optax.adam(0.01)


def squared(weights, x, key):
    return jnp.mean((jnp.tanh(x @ weights) - 1) ** 2)


def dropped(weights, x, key):
    return squared(weights, x * jax.random.bernoulli(key, 0.5, x.shape), key)


def noisy(weights, x, key):
    return squared(weights, x + jax.random.normal(key, x.shape), key)


def summed(weights, x, key):
    return jnp.sum((jnp.tanh(x @ weights) - 1) ** 2)


def masked(weights, x, key):
    mask = x[:, :1] > 0
    return jnp.sum(mask * (jnp.tanh(x @ weights) - 1) ** 2) / (mask.sum() + 1e-9)


def in_time(weights, x, key):
    return squared(weights, x.cumsum(0), key)


def start():
    weights = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
    return weights, ADAM.init(weights)


def updated(state, gradient):
    updates, moments = ADAM.update(gradient, state[1])
    return optax.apply_updates(state[0], updates), moments


def with_pmap(loss, reduce):
    def step(state, x, key):
        return updated(state, reduce(jax.grad(loss)(state[0], x, key), "devices"))

    count, mapped = jax.device_count(), jax.pmap(step, "devices", donate_argnums=0)
    state = jax.tree.map(lambda each: jnp.stack([each] * count), start())
    for seed in range(2):
        x = np.random.default_rng(seed).normal(size=(count, 6, 4)).astype("float32")
        state = mapped(state, x, jax.random.split(jax.random.key(seed), count))


def with_shard_map(reduce, stacked=False):
    mesh = jax.sharding.Mesh(jax.devices(), ("data",))

    def own(weights, x):
        return reduce(jax.grad(squared)(weights, x[0] if stacked else x, None), "data")

    gradient = jax.shard_map(own, mesh=mesh, in_specs=(P(), P("data")), out_specs=P(), check_vma=False)
    x = np.random.default_rng(0).normal(size=(6 * mesh.size, 4)).astype("float32")
    x = x.reshape(mesh.size, 6, 4) if stacked else x
    step = jax.jit(lambda state, x: updated(state, gradient(state[0], x)))
    step(start(), jax.device_put(x, NamedSharding(mesh, P("data"))))


def with_scaled_rate(reduce):
    """The warm-up begins at 0, so the first step shows nothing."""
    count = jax.device_count()
    optimizer = optax.sgd(optax.linear_schedule(0, 0.1 * count, 10))

    def step(weights, state, x):
        updates, state = optimizer.update(reduce(jax.grad(squared)(weights, x, None), "devices"), state)
        return optax.apply_updates(weights, updates), state

    weights = start()[0]
    state = jax.tree.map(lambda each: jnp.stack([each] * count), (weights, optimizer.init(weights)))
    x = np.random.default_rng(0).normal(size=(count, 6, 4)).astype("float32")
    mapped = jax.pmap(step, "devices")
    mapped(*mapped(*state, x), x)


def with_own_state():
    """Each device also keeps rewards of its own, which begin equal and have a bias's shape."""

    def step(state, x):
        gradient = jax.grad(lambda own: jnp.mean((x + own["bias"]) ** 2))(state["weights"])
        bias = state["weights"]["bias"] - 0.1 * jax.lax.pmean(gradient["bias"], "devices")
        return {"weights": {"bias": bias}, "rewards": state["rewards"] + x[0]}

    zeros = jnp.zeros((jax.device_count(), 4))
    x = np.random.default_rng(0).normal(size=(len(zeros), 6, 4)).astype("float32")
    jax.pmap(step, "devices")({"weights": {"bias": zeros}, "rewards": zeros}, x)


def gradients_only(reduce):
    """The caller averages them, and makes the update."""
    count = jax.device_count()
    x = np.random.default_rng(0).normal(size=(count, 6, 4)).astype("float32")
    mapped = jax.pmap(lambda w, x: reduce(jax.grad(squared)(w, x, None) / 1e5, "devices"), "devices")
    return mapped(np.stack([start()[0]] * count), x).mean(0)


def with_shared_out_draws():
    """The devices share out the episodes, which each draws for itself."""
    count = jax.device_count()

    def step(state, key):
        gradient = jax.grad(squared)(state[0], jax.random.normal(key, (8 // count, 4)), None)
        return updated(state, jax.lax.pmean(gradient, "devices"))

    state = jax.tree.map(lambda each: jnp.stack([each] * count), start())
    jax.pmap(step, "devices")(state, jax.random.split(jax.random.key(0), count))


def with_learners_on_each_device(reduce):
    def step(state, x):
        return updated(state, reduce(jax.lax.pmean(jax.grad(squared)(state[0], x, None), "own"), "devices"))

    lead = jax.device_count(), 5
    state = jax.tree.map(lambda each: jnp.broadcast_to(each, lead + each.shape), start())
    x = np.random.default_rng(0).normal(size=(*lead, 6, 4)).astype("float32")
    jax.pmap(jax.vmap(step, axis_name="own"), "devices")(state, x)


def with_shared_state(reduce):
    def step(state, x):
        return updated(state, reduce(jax.grad(squared)(state[0], x, None), "devices"))

    state, mapped = start(), jax.pmap(step, "devices", in_axes=(None, 0), out_axes=None)
    for seed in range(2):
        x = np.random.default_rng(seed).normal(size=(jax.device_count(), 6, 4)).astype("float32")
        state = mapped(state, x)


def with_a_key_for_each_row():
    """Each device adds its rows' part of the global mean."""
    count = jax.device_count()

    def step(state, keys):
        rows = jax.vmap(lambda key: jax.grad(squared)(state[0], jax.random.normal(key, (4,)), None))(keys)
        return updated(state, jax.lax.psum(rows.sum(0) / 24, "devices"))

    state = jax.tree.map(lambda each: jnp.stack([each] * count), start())
    jax.pmap(step, "devices")(state, jax.random.split(jax.random.key(0), (24,)).reshape(count, -1))
