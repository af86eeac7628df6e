"""Holds ranks up where NCCL's order would, and gloo's would not.

With no `device_id`, two ranks get a communicator of their own for unbatched sends and receives. Making it
blocks both, and it runs its work in order. With one, all of a group's work goes through one such queue.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ....channel import Channel
from ....protocol import GpuNeeded, Held
from ....ranks.monitor import PendingCollective, RankMonitor
from ....ranks.table import Table
from ..cuda.visibility import is_called_directly
from ..groups import Group, Groups


class Order:
    def __init__(self, torch: Any, channel: Channel, monitor: RankMonitor, groups: Groups) -> None:
        self._channel, self._monitor, self._groups = channel, monitor, groups
        # Older versions make a communicator for each pair in a group with a `device_id` too.
        self._has_one_queue = torch.__version__ >= "2.8"
        self._thread = threading.local()
        # By group, the last unbatched send or receive.
        self._last: dict[str, PendingCollective] = {}
        # By peer, which group each collective with it was in. Of one world.
        self._shared: dict[int, Table] = {}
        self._world = ""
        self._connected: set[str] = set()

    @contextmanager
    def batch(self) -> Iterator[None]:
        before, self._thread.is_batched = getattr(self._thread, "is_batched", False), True
        try:
            yield
        finally:
            self._thread.is_batched = before

    def take_turn(self, group: Group) -> None:
        """Waits for the send or receive that the next operation would be queued behind."""
        if (last := self._last.pop(group.path, None)) and not last.is_met and not group.times_out:
            self._hold(last, "queue", lambda: last.is_met)

    def exchanging(self, group: Group, step: PendingCollective, sender: int, receiver: int) -> None:
        """Follows a send or receive that this rank has entered."""
        # PyTorch's own schedules are taken to be sound.
        is_batched = getattr(self._thread, "is_batched", False) or not is_called_directly()
        if group.device is not None and self._has_one_queue:
            if not is_batched:
                self._last[group.path] = step
            return
        if group.times_out:
            return
        ways = group.table(sender, receiver, "batched")
        way = ways.append(str(is_batched))
        pair = group.table(*sorted((sender, receiver)), "pair")
        turn = None if is_batched else replace(step, table=pair, row=pair.append(str(sender)))
        if turn and turn.row == 0:
            self._hold(turn, "first", lambda: pair.is_full(0) or ways.disagrees(way))
        came = self._first_use(group, step) if is_batched and group.device is None else None
        if came and is_called_directly():
            first = replace(step, table=came, row=0)
            self._hold(first, "batch", lambda: came.is_full(0) or ways.disagrees(way))
        if ways.disagrees(way):
            self._channel.needs_gpu("only one end of a send is batched, so the two may never meet on NCCL")
        if turn and pair.disagrees(turn.row):
            if group.rank == sender:
                self._channel.needs_gpu("two ranks both send first, which NCCL may buffer or wait in")
            self._hold(turn, "queue")

    def collective(self, group: Group, step: PendingCollective, compares: bool) -> None:
        self._first_use(group, step)
        if compares:
            self._compare_orders(group)

    def _first_use(self, group: Group, step: PendingCollective) -> Table | None:
        """Notes a use of the whole group's communicator, which all its ranks make together at the first."""
        if group.path in self._connected:
            return None
        self._connected.add(group.path)
        if group.device is None:
            self._groups.hold_if_name_is_taken(group.name, group.ranks, step)
        table = Table(f"{group.path}-connected", group.rank, group.size)
        table.append("")
        return table

    def _compare_orders(self, group: Group) -> None:
        """Notes two ranks that use two groups in opposite orders. NCCL may then hang, and may not."""
        if self._world != self._groups.world:
            self._world, self._shared = self._groups.world, {}
        own = group.ranks[group.rank]
        for peer in (each for each in group.ranks if each != own):
            if peer not in self._shared:
                name = f"{self._world}-order-{min(own, peer)}-{max(own, peer)}"
                self._shared[peer] = Table(f"{self._channel.project.scratch}/{name}", int(own < peer), 2)
            if self._shared[peer].disagrees(self._shared[peer].append(group.path)):
                why = "two ranks use two groups in opposite orders, in which NCCL may hang"
                self._channel.send(GpuNeeded(why, if_passed=True))

    def _hold(self, step: PendingCollective, why: Held, until: Callable[[], bool] = bool) -> None:
        self._monitor.hold(step.held_for(why), until)
