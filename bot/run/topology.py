"""The devices that an entry runs on."""

from collections.abc import Iterable
from typing import NamedTuple

from bot.model import counted, listed, on_devices


class Topology(NamedTuple):
    """Topologies sort by their number of devices. A plain one reads and is stored as that number."""

    devices: int
    hosts: int = 1
    # The names and sizes of a mesh's axes.
    axes: tuple[tuple[str, int], ...] = ()

    @property
    def is_plain(self) -> bool:
        return self.hosts == 1 and not self.axes

    def __str__(self) -> str:
        if self.is_plain:
            return str(self.devices)
        hosts = f"{self.hosts} hosts \N{MULTIPLICATION SIGN} " if self.hosts > 1 else ""
        axes = "".join(f", {name}={size}" for name, size in self.axes)
        return f"{hosts}{counted(self.devices // self.hosts, 'device')}{axes}"


def plain(counts: Iterable[int]) -> tuple[Topology, ...]:
    return tuple(map(Topology, counts))


def device_counts(topologies: Iterable[Topology]) -> tuple[int, ...]:
    return tuple(sorted({each.devices for each in topologies}))


def named(topologies: Iterable[Topology]) -> str:
    """`1 device`, `2, 4 and 8 devices`."""
    ordered = sorted(topologies)
    return on_devices(device_counts(ordered)) if all(each.is_plain for each in ordered) else listed(ordered)
