import dataclasses
import importlib.metadata
import importlib.util
import math
from pathlib import Path

import jax
import numpy as np
import torch
import torch.distributed as dist


def list_share(items, rank, world_size):
    each = len(items) // world_size
    return items[rank * each : (rank + 1) * each]


def all_shares(x, num_shards):
    width = x.shape[1] // num_shards
    return [x[:, i * width : (i + 1) * width] for i in range(num_shards)]


def packed(tokens, offsets, cp_rank, cp_size):
    keep = []
    widths = torch.diff(offsets) // (2 * cp_size)
    for start, width in zip(offsets.tolist(), widths.tolist(), strict=False):
        for piece in (cp_rank, 2 * cp_size - 1 - cp_rank):
            keep += range(start + piece * width, start + (piece + 1) * width)
    return tokens[torch.tensor(keep, dtype=torch.long)]


def clamped(x, shard_id, num_shards):
    size = math.ceil(len(x) / num_shards)
    return jax.lax.dynamic_slice_in_dim(x, shard_id * size, size)


def batch_share(batch, rank, world_size):
    rows = len(batch["ids"]) // world_size
    return {name: value[rank * rows : (rank + 1) * rows] for name, value in batch.items()}


def weak_guard(x, rank, world_size):
    if len(x) % world_size:
        raise ValueError("the length must be a multiple of the world size")
    half = len(x) // (2 * world_size)
    return np.concatenate(
        [x[rank * half : (rank + 1) * half], x[len(x) - (rank + 1) * half : len(x) - rank * half]]
    )


def bounds(num_samples, rank, world_size):
    each = num_samples // world_size
    return rank * each, (rank + 1) * each


def asks_the_group(x):
    each = len(x) // dist.get_world_size()
    return x[dist.get_rank() * each :][:each]


def stacked(x):
    n = jax.local_device_count()
    return x[: len(x) // n * n].reshape(n, -1)


def logged(items, rank, world_size, log):
    with Path(log).open("a") as file:
        file.write("called\n")
    each = len(items) // world_size
    return items[rank * each : rank * each + each]


class Sampler:
    def __init__(self, dataset, num_replicas, rank):
        self.rank = rank
        self.each = len(dataset) // num_replicas

    def __iter__(self):
        yield from range(self.rank * self.each, (self.rank + 1) * self.each)


@dataclasses.dataclass
class Splitter:
    rank: int
    world_size: int

    @property
    def parts(self):
        return self.world_size

    def split(self, x):
        width = x.shape[-1] // self.parts
        return x.narrow(-1, self.rank * width, width)


class Configured:
    def __init__(self):
        self.dp_rank, self.dp_size = 0, 1

    def take(self, x):
        rows = int(len(x) / self.dp_size)
        return x[self.dp_rank * rows : (self.dp_rank + 1) * rows]


def layers_of(config, stage):
    each = config.num_layers // config.pipeline_parallel_size
    return list(range(stage * each, (stage + 1) * each))


def versioned(items, rank, world_size):
    if importlib.util.find_spec("tabnanny") and importlib.metadata.version("numpy") > "1":
        each = len(items) // world_size
        return items[rank * each : (rank + 1) * each]
    raise ImportError("NumPy is too old")
