"""The devices that an entry runs on."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from bot.model import counted, listed, on_devices

# The fewest devices that two axes can share.
_FOR_LAYOUTS = 4


class Topology(NamedTuple):
    """Topologies sort by their number of devices. A plain one reads and is stored as that number."""

    devices: int
    hosts: int = 1
    # The names and sizes of a mesh's axes.
    axes: tuple[tuple[str, int], ...] = ()
    # For a script that resumes: the number of devices that saved the checkpoint.
    saved_on: int = 0
    # Each process hashes strings in its own way, as in a real job. Otherwise all share one seed.
    own_hash_seeds: bool = False

    @property
    def is_plain(self) -> bool:
        return self == Topology(self.devices)

    @property
    def resumes_itself(self) -> bool:
        return self.saved_on == self.devices

    def __str__(self) -> str:
        if self.is_plain:
            return str(self.devices)
        hosts = f"{self.hosts} hosts \N{MULTIPLICATION SIGN} " if self.hosts > 1 else ""
        axes = "".join(f", {name}={size}" for name, size in self.axes)
        resumed = (", resumed" + f" from {self.saved_on}" * (not self.resumes_itself)) * bool(self.saved_on)
        seeds = " with unequal hash seeds" * self.own_hash_seeds
        return f"{hosts}{counted(self.devices // self.hosts, 'device')}{axes}{resumed}{seeds}"


def plain(counts: Iterable[int]) -> tuple[Topology, ...]:
    return tuple(map(Topology, counts))


def device_counts(topologies: Iterable[Topology]) -> tuple[int, ...]:
    return tuple(sorted({each.devices for each in topologies}))


def named(topologies: Iterable[Topology]) -> str:
    """`1 device`, `2, 4 and 8 devices`."""
    ordered = sorted(topologies)
    counts = [each.devices for each in ordered if each.is_plain]
    others = [str(each) for each in ordered if not each.is_plain]
    return "; ".join([on_devices(counts)] * bool(counts) + others)


def briefly(topologies: Iterable[Topology]) -> str:
    """`2, 4 and 8`, where the unit has been said."""
    ordered = sorted(topologies)
    return listed(ordered) if all(each.is_plain for each in ordered) else named(ordered)


def on_hosts(counts: Sequence[int], hosts: Iterable[int]) -> list[Topology]:
    """Gives for each number of hosts the smallest count with two devices on each, or else the largest."""
    found = []
    for number in (each for each in hosts if each > 1):
        fitting = [count for count in counts if not count % number] or [number]
        found.append(Topology(next((each for each in fitting if each > number), fitting[-1]), number))
    return found


def layouts(counts: Sequence[int], axes: Sequence[str]) -> list[Topology]:
    """Tries each axis alone at every size, and each pair at the smallest, on the first count from 4 up.

    If all axes are given with a size, as `tp=2`, that is the one layout.
    """
    names = [each.partition("=")[0] for each in axes]
    fixed = {name: int(size) for name, _, size in (each.partition("=") for each in axes) if size}
    least = math.prod(fixed.values())
    count = telling([each for each in counts if not each % least] or [least])
    free, sizes = [name for name in names if name not in fixed], range(2, count + 1)
    alone = ({name: size} for name in free for size in sizes)
    smallest = next((size for size in sizes if not count // least % size), count + 1)
    pairs = (dict.fromkeys(pair, smallest) for pair in combinations(free, 2))
    tried = ({**fixed, **each} for each in ({}, *alone, *pairs))
    shapes = (tuple((name, each[name]) for name in names if each.get(name, 1) > 1) for each in tried)
    return [
        Topology(count, 1, each) for each in shapes if each and not count % math.prod(dict(each).values())
    ]


def telling(counts: Iterable[int]) -> int:
    """Picks the one count that shows most: two ranks hide many faults, and eight cost twice what four do."""
    ordered = sorted(counts)
    return next((each for each in ordered if each >= _FOR_LAYOUTS), ordered[-1])


def resumptions(counts: Sequence[int]) -> list[Topology]:
    """Gives a resumption on fewer devices than saved, and one on more."""
    many = telling(counts)
    few = max((each for each in counts if each < many), default=0)
    return [Topology(few, saved_on=many), Topology(many, saved_on=few)] if few else []
