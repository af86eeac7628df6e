"""A data-parallel layer: the batch is split over all the devices that there are."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FEATURES = 4


def make_batch(batch: int | None = None) -> jax.Array:
    mesh = Mesh(np.array(jax.devices()), ("data",))
    rows = np.ones((batch or jax.device_count(), FEATURES), np.float32)
    return jax.device_put(rows, NamedSharding(mesh, PartitionSpec("data")))


def mix(x: jax.Array) -> jax.Array:
    return x / x.sum(axis=1, keepdims=True)
