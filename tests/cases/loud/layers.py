import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P


def mesh():
    return Mesh(np.array(jax.devices()), ("data",))


def place(x):
    return jax.device_put(x, NamedSharding(mesh(), P("data")))


def mapped(x):
    return jax.shard_map(
        lambda rows: rows * 2, mesh=mesh(), in_specs=P(None, "data"), out_specs=P(None, "data")
    )(x)


def stack(x):
    return x.reshape(jax.device_count(), -1, x.shape[1])


def pieces(x):
    return jnp.split(x, jax.device_count())


def checked(x):
    devices = jax.device_count()
    assert x.shape[0] % devices == 0
    return x


def there_and_back(blocks):
    n = jax.device_count()
    forward = [(i, (i + 1) % n) for i in range(n)]

    def hop(block):
        return jax.lax.ppermute(jax.lax.ppermute(block, "data", forward), "data", forward)

    return jax.shard_map(hop, mesh=mesh(), in_specs=P("data"), out_specs=P("data"))(blocks)


def exchange(x):
    def send(rows):
        ones = jnp.ones(jax.device_count(), jnp.int32)
        return jax.lax.ragged_all_to_all(rows, rows, ones, ones, ones, ones, axis_name="data")

    run = jax.shard_map(send, mesh=mesh(), in_specs=P("data"), out_specs=P("data"), check_vma=False)
    return jax.jit(run)(x)
