import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P


def spread(function, in_specs, out_specs):
    return jax.shard_map(function, mesh=Mesh(jax.devices(), ("d",)), in_specs=in_specs, out_specs=out_specs)


def summed_twice(weights, x):
    def local(weights, rows):
        return jax.lax.psum(jax.grad(lambda w: ((rows @ w) ** 2).sum())(weights), "d")

    return spread(local, (P(), P("d")), P())(weights, x)


@jax.jit
def half_precision_step(params, x):
    def local(rows):
        return jax.lax.psum(rows.mean(0), "d")

    return {"w": params["w"] * spread(local, P("d"), P())(x)}


@functools.partial(jax.pmap, axis_name="d")
def pmap_step(weights, rows):
    return jax.lax.psum(jax.grad(lambda w: ((rows @ w) ** 2).mean())(weights), "d")


def mean_of_means(values):
    return float(np.mean([part.mean() for part in np.array_split(values, jax.device_count())]))


def masked_loss(losses, mask):
    def local(losses, mask):
        return jax.lax.pmean((losses * mask).sum() / mask.sum(), "d")

    return spread(local, (P("d"), P("d")), P())(losses, mask)


def accuracy(predicted, labels):
    devices = jax.local_device_count()
    each = len(labels) // devices
    hits = predicted[: each * devices] == labels[: each * devices]
    return float(jax.pmap(jnp.sum)(hits.reshape(devices, each)).sum()) / (each * devices)


class Evaluator:
    def __init__(self, scale):
        self.scale = scale
        self.n = jax.device_count()

    def padded_mean(self, values):
        values = np.pad(values, (0, -len(values) % self.n))
        return self.scale * values.mean()


def noise_from_one_key(x, key):
    return spread(lambda rows: rows + jax.random.normal(key, rows.shape), P("d"), P("d"))(x)


def dropout_from_copied_keys(x, key):
    keys = jnp.stack([key] * jax.device_count())
    return jax.pmap(lambda rows, key: rows * jax.random.bernoulli(key, 0.5, rows.shape))(x, keys)


@functools.partial(jax.pmap, axis_name="d")
def flax_step(state, rows):
    loss, grads = jax.value_and_grad(lambda p: (state.apply_fn(p, rows) ** 2).mean())(state.params)
    return state.apply_gradients(grads=jax.lax.psum(grads, "d")), loss


def predict(x):
    dealt = x.reshape(-1, jax.device_count()).T
    return jax.pmap(lambda rows: rows * 2)(dealt).ravel()


def many_draws_from_one_key(x, key, draws):
    def local(rows):
        return jax.vmap(lambda own: rows + jax.random.normal(own, rows.shape))(jax.random.split(key, draws))

    return jax.jit(spread(local, P("d"), P(None, "d")))(x)
