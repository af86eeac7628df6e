import contextlib
import itertools
import math
import os
import random
import sqlite3
import types
import warnings

import numpy as np
import torch


def zero_padded(x, rank, world_size):
    x = np.pad(x, (0, -len(x) % world_size))
    each = len(x) // world_size
    return x[rank * each : (rank + 1) * each]


def wrapped(items, rank, world_size):
    order = list(items)
    random.Random(0).shuffle(order)
    total = math.ceil(len(order) / world_size) * world_size
    return (order * world_size)[:total][rank::world_size]


def last_repeated(x, num_devices):
    extra = -len(x) % num_devices
    return np.concatenate([x, np.repeat(x[-1:], extra, 0)]).reshape(num_devices, -1, *x.shape[1:])


def refusing(x, rank, world_size):
    if len(x) % world_size:
        raise ValueError("the length must be a multiple of the world size")
    return x.chunk(world_size)[rank]


def warning(x, rank, world_size):
    each, rest = divmod(len(x), world_size)
    if rest:
        warnings.warn(f"leaving out {rest} rows", stacklevel=2)
    return x[rank * each : (rank + 1) * each]


def with_replicated(x, weights, rank, world_size):
    return x[rank::world_size], weights


def declared(x, rank, world_size, drop_last=True):
    each = len(x) // world_size if drop_last else math.ceil(len(x) / world_size)
    return x[rank * each : (rank + 1) * each]


def with_remainder(x, rank, world_size):
    each = len(x) // world_size
    return x[rank * each : (rank + 1) * each], x[each * world_size :]


def with_halo(x, rank, world_size):
    each = math.ceil(len(x) / world_size)
    return x[max(0, rank * each - 1) : (rank + 1) * each + 1]


def one_step(x, batch, rank, world_size):
    assert rank < world_size
    return x[rank * batch : (rank + 1) * batch]


def _cut(x, rank, world_size):
    each = len(x) // world_size
    return x[rank * each : (rank + 1) * each]


def padded_sum(x, rank, world_size):
    return _cut(np.pad(x, (0, -len(x) % world_size)), rank, world_size).sum()


def low_rank(matrix, rank, size):
    return matrix[:size, :rank]


def saving(x, rank, world_size, folder):
    torch.save(x, os.path.join(folder, f"{rank}-of-{world_size}.pt"))
    return x[rank::world_size]


def removing(x, rank, world_size, file):
    if world_size > 2:
        os.remove(file)
    return x[rank::world_size]


def inserting(x, rank, world_size, database: sqlite3.Connection):
    database.execute("insert into calls values (?)", [world_size])
    database.commit()
    return x[rank::world_size]


class Derived:
    def __init__(self):
        self.rank, self.world_size = 0, 2
        self.parts = self.world_size

    def take(self, x):
        assert self.rank < self.world_size
        return np.array_split(x, self.parts)[self.rank % self.parts]


def unpadded(parts, total, world_size):
    return torch.stack(parts, 1).reshape(-1)[:total]


def first_devices(devices, num_devices):
    return devices[:num_devices]


def few_heads(heads, tp_rank, tp_size):
    if len(heads) < tp_size:
        return [heads[tp_rank * len(heads) // tp_size]]
    return heads[tp_rank::tp_size]


def documented(rows, rank, world_size):
    """All ranks get as many rows; the remainder is dropped."""
    each = len(rows) // world_size
    return rows[rank * each : (rank + 1) * each]


class Corpus:
    def __init__(self, length):
        self.texts = {f"text-{n}": types.SimpleNamespace(words=n) for n in range(length)}

    def __len__(self):
        return len(self.texts)

    def __iter__(self):
        return iter(self.texts.values())


class Strided:
    def __init__(self, corpus, rank, world_size):
        self.corpus, self.rank, self.world_size = corpus, rank, world_size

    def rounds(self):
        texts = list(self.corpus)
        return [texts[at : at + self.world_size] for at in range(0, len(texts), self.world_size)]

    def __iter__(self):
        return (texts[self.rank] for texts in self.rounds() if self.rank < len(texts))


class Filled(Strided):
    def __iter__(self):
        return (texts[min(self.rank, len(texts) - 1)] for texts in self.rounds())


class Even(Strided):
    """All ranks take as many steps; the remainder is dropped."""

    def __iter__(self):
        return (texts[self.rank] for texts in self.rounds() if len(texts) == self.world_size)


class Optional(Strided):
    def __init__(self, corpus, rank, world_size, drop_last):
        super().__init__(corpus, rank, world_size)
        self.fewest = world_size if drop_last else rank + 1

    def __iter__(self):
        return (texts[self.rank] for texts in self.rounds() if len(texts) >= self.fewest)


class Drawn(Strided):
    def __iter__(self):
        return iter(random.Random(self.rank).sample(list(self.corpus), len(self.rounds())))


class Endless(Strided):
    def __iter__(self):
        return itertools.islice(itertools.cycle(self.corpus), self.rank, None, self.world_size)


@contextlib.contextmanager
def lent(items, rank, world_size):
    yield items[rank::world_size] or items[-1:]


def by_document(tokens, starts, rank, world_size):
    documents = [tokens[low:high] for low, high in itertools.pairwise(starts)]
    return np.concatenate([each[rank::world_size] for each in documents]), starts // world_size


class Grouped:
    def __init__(self, groups, rank, world_size):
        self.groups, self.rank, self.world_size = groups, rank, world_size

    def __iter__(self):
        order = []
        for group in self.groups:
            mixed = random.Random(0).sample(group, len(group))
            order += (mixed * self.world_size)[: math.ceil(len(group) / self.world_size) * self.world_size]
        return iter(order[::-1][self.rank :: self.world_size])


class Checked:
    def __init__(self, rows):
        self.rows, self.rank, self.world_size = (
            rows,
            torch.distributed.get_rank(),
            torch.distributed.get_world_size(),
        )
        if rows % self.world_size:
            raise ValueError("the rows do not divide")

    def own(self):
        each = self.rows // self.world_size
        return list(range(self.rank * each, (self.rank + 1) * each))


class Gather:
    @staticmethod
    def backward(ctx, gradient):
        rows = len(gradient) // ctx.world_size
        return gradient[ctx.rank * rows : (ctx.rank + 1) * rows]

    @staticmethod
    def forward(ctx, x):
        return torch.distributed.all_gather(x)
