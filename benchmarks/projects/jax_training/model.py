import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P


def init(key, width):
    first, second = jax.random.split(key)
    return {"hidden": jax.random.normal(first, (width, width)), "out": jax.random.normal(second, (width,))}


def predict(params, x):
    return jnp.tanh(x @ params["hidden"]) @ params["out"]


def loss(params, x, y):
    return jnp.mean((predict(params, x) - y) ** 2)


@jax.jit
def step(params, x, y):
    return jax.tree.map(lambda p, g: p - 0.01 * g, params, jax.grad(loss)(params, x, y))


def shard(batch):
    mesh = jax.sharding.Mesh(jax.devices(), ("data",))
    return jax.device_put(batch, NamedSharding(mesh, P("data")))


def describe(params):
    return f"{len(params)} arrays"
