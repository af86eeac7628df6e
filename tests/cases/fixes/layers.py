import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def place(x):
    return jax.device_put(x, NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data")))


def error(x, y):
    return np.asarray(place(x)).sum(1) - np.asarray(place(y))


def total(x):
    n = jax.device_count()
    each = len(x) // n  # total
    return float(x[: each * n].reshape(n, each).sum())


def mean(x):
    n = jax.device_count()
    each = len(x) // n  # mean
    return float(jnp.mean(x[: each * n].reshape(n, each)))


def column_means(x):
    def local(rows):
        return jax.lax.psum(rows.mean(0), "data")  # sum

    mesh = Mesh(jax.devices(), ("data",))
    return jax.shard_map(local, mesh=mesh, in_specs=PartitionSpec("data"), out_specs=PartitionSpec())(x)
