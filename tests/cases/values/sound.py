import collections.abc
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from faulty import spread
from jax.sharding import PartitionSpec as P


def total(x):
    return spread(lambda rows: jax.lax.psum(rows.sum(0), "d"), P("d"), P())(x)


def total_in_half_precision(x):
    return total(x.astype(jnp.bfloat16)).astype(jnp.float32)


@jax.jit
def jitter(x, key):
    def local(rows):
        return rows + jax.random.normal(jax.random.fold_in(key, jax.lax.axis_index("d")), rows.shape)

    return spread(local, P("d"), P("d"))(x)


def jitter_on_host(x, key):
    parts = np.split(x, jax.device_count())
    keys = jax.random.split(key, len(parts))
    return jnp.concatenate(
        [part + jax.random.normal(k, part.shape) for part, k in zip(parts, keys, strict=True)]
    )


def jitter_with_numpy(x):
    parts = np.split(x, jax.device_count())
    return np.concatenate(
        [part + np.random.default_rng(i).normal(size=part.shape) for i, part in enumerate(parts)]
    )


def jitter_unseeded(x):
    return x + np.random.normal(size=x.shape)


def init_on_every_device(key):
    return jax.pmap(lambda key: jax.random.normal(key, (8, 3)))(jnp.stack([key] * jax.device_count()))


def loss_on_own_batch(weights):
    return total(np.ones((2 * jax.device_count(), 3), "float32") @ weights)


def shift(x):
    n = jax.device_count()
    return spread(
        lambda rows: jax.lax.ppermute(rows, "d", [(i, (i + 1) % n) for i in range(n)]), P("d"), P("d")
    )(x)


def local_sums(x):
    return spread(jnp.cumsum, P("d"), P("d"))(x)


def running_total(x):
    blocks = np.asarray(local_sums(x)).reshape(jax.device_count(), -1)
    return (blocks + (np.cumsum(blocks[:, -1]) - blocks[:, -1])[:, None]).ravel()


def rows_per_device(x):
    return -(-len(x) // jax.device_count())


def all_reduce(x):
    return spread(lambda whole: jax.lax.psum(whole, "d"), P(), P())(x)


def timed_total(x):
    start = time.perf_counter()
    return total(x), time.perf_counter() - start


def donating(x):
    return jax.jit(lambda x: x + 1, donate_argnums=0)(x)


def adam_on_a_bias_with_no_gradient(x):
    def loss(params, x):
        hidden = x @ params["w"] + params["b"]
        return (((hidden - hidden.mean(0)) @ params["v"] - 1) ** 2).mean()

    x = jax.device_put(x, jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("d",)), P("d")))
    params = {"w": jnp.eye(3), "b": jnp.zeros(3), "v": jnp.ones(3)}
    optimizer = optax.adam(0.1)
    updates, _ = optimizer.update(jax.jit(jax.grad(loss))(params, x), optimizer.init(params))
    return optax.apply_updates(params, updates)


def with_noisy_weights(weights, x, key):
    def local(weights, rows):
        return rows @ (weights + jax.random.normal(key, weights.shape))

    return spread(local, (P(), P("d")), P("d"))(weights, x)


def sums_per_device(x):
    return jax.pmap(lambda rows: rows.sum(0))(x.reshape(jax.device_count(), -1, 2))


@functools.partial(jax.pmap, axis_name="d")
def metrics(rows):
    return jax.lax.pmean(rows.mean(), "d"), len(rows)


class Lazy(collections.abc.Mapping):
    def __init__(self, arrays):
        self.arrays, self.reads = arrays, 0

    def __getitem__(self, name):
        self.reads += 1
        return self.arrays[name]

    def __iter__(self):
        return iter(self.arrays)

    def __len__(self):
        return len(self.arrays)


def total_of(batch):
    return total(batch["x"])


def chaotic(x):
    start = total(x) / 100 + 0.5
    return jax.lax.fori_loop(0, 200, lambda _, state: 4 * state * (1 - state), start)


def fused_by_shard(gate, up):
    parts = [each.reshape(jax.device_count(), -1) for each in (gate, up)]
    return np.concatenate(parts, axis=1).ravel()
