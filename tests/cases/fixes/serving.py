"""A library that is meant to take any size, and does not."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def pad_to(x, multiple):
    return np.pad(x, (0, -len(x) % multiple))


def score(x, batch_size=1):
    layout = NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data"))  # default
    return np.asarray(jax.device_put(x[:batch_size], layout))


def predict(x):
    num_shards = 1
    layout = NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data"))  # padding
    return np.asarray(jax.device_put(pad_to(x, num_shards), layout))[: len(x)]
