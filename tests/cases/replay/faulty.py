import contextlib
import dataclasses
import enum
import importlib.metadata
import importlib.util
import itertools
import math
import os
import typing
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


class Mode(enum.Enum):
    PLAIN = "plain"


class State:
    """All instances share one dictionary, which the first fills."""

    shared: typing.ClassVar = {}

    def __init__(self):
        self.__dict__ = self.shared
        if not self.shared:
            self.mode, self.process_index = Mode.PLAIN, 0
            self.num_processes = int(os.environ.get("WORLD_SIZE", "1"))

    @contextlib.contextmanager
    def own_part(self, items):
        each = math.ceil(len(items) / self.num_processes)
        yield items[self.process_index * each :][:each] or items[-1:]


class Rounds:
    def __init__(self, corpus, rank=None, world_size=None):
        self.corpus, self.rank, self.world_size = corpus, rank or 0, world_size or 1

    def __iter__(self):
        self.left = iter(self.corpus)
        return self

    def batch(self):
        return [next(self.left), *itertools.islice(self.left, 1)]

    def __next__(self):
        batches = []
        for _ in range(self.world_size):
            batches.append(self.batch())
        return batches[self.rank]


class Placed:
    def __init__(self):
        self.me, self.peers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


class Indices(Placed):
    def __init__(self, dataset):
        super().__init__()
        self.each = len(dataset) // self.peers

    def __iter__(self):
        return iter(range(self.me * self.each, (self.me + 1) * self.each))
