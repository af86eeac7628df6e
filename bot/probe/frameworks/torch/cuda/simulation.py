"""Puts the simulation together as PyTorch loads."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from ....channel import Channel
from ....imports import Imports
from ....patching import amending
from ....start.handover import HOST_VARIABLE
from ....variables import on_reading
from .. import private
from .api import simulate_api
from .binding import BindingChecker, MarkedRank
from .devices import VISIBLE, AllDevices, Devices
from .parallel import Parallel
from .placement import TensorPlacement
from .randomness import Randomness
from .streams import simulate_streams
from .tensors import Tensors

if TYPE_CHECKING:
    from ....count_queries import CountQueryDetector


class Cuda:
    def __init__(self, count: int, channel: Channel, detector: CountQueryDetector) -> None:
        self._count, self._channel = count, channel
        self.devices = Devices(count, channel.project, BindingChecker(channel), detector)
        # None until PyTorch is imported.
        self.placement: TensorPlacement | None = None
        self.has_nccl = False
        # An answer that the simulation made up in this test, where a GPU would have given another.
        self.invented: str | None = None

    @property
    def is_started(self) -> bool:
        return self.devices.is_started or self.has_nccl

    @property
    def is_used(self) -> bool:
        """Whether the process has done more than ask what a device can do."""
        return self.devices.is_used or self.has_nccl

    def set_count(self, count: int) -> None:
        self._count = count
        self.devices.set_count(count)
        if self.placement:
            self._randomness.set_count(count)

    def made_group(self, nccl: bool, is_named: bool, world_rank: int | None) -> None:
        """`is_named` says that the project asked for NCCL. `world_rank` is None for a subgroup."""
        self.has_nccl |= nccl and is_named
        if self.placement:
            self.placement.follows_host |= nccl
        if world_rank is not None:
            self.devices.binding.joined(world_rank, nccl, is_bound=self.devices.chosen is not None)

    def host_device(self, index: int) -> int:
        """Gives a device's number among those of all hosts."""
        return self._count * int(os.environ.get(HOST_VARIABLE, 0)) + self.devices.visible[index]

    def install(self, torch: Any, imports: Imports) -> None:
        devices, on_invented = self.devices, partial(setattr, self, "invented")
        # Launchers count the entries, where they would otherwise ask nvidia-smi.
        os.environb.setdefault(VISIBLE, AllDevices(self._count))
        placement = self.placement = TensorPlacement(torch, devices)
        randomness = self._randomness = Randomness(torch, devices, self._count)
        randomness.install()
        simulate_api(torch, devices, placement, self._channel, on_invented)
        simulate_streams(torch, devices)
        Parallel(torch, devices, placement, on_invented).install(imports)
        self.tensors = Tensors(torch, devices, placement, randomness)
        self.tensors.install()
        # Compiling for the CPU in every rank takes minutes, and says nothing of the GPU's kernels.
        stance = getattr(torch.compiler, "set_stance", None)
        if stance:
            imports.after(private.DYNAMO, lambda module: stance("force_eager"))

        @amending(torch, "compile")
        def compiling(arguments: dict[str, Any]) -> None:
            """Takes the default backend away, which would be imported even though nothing is compiled."""
            if arguments.get("backend", "inductor") == "inductor":
                arguments.update(backend="eager", mode=None, options=None)

        MarkedRank.binding = devices.binding

        on_reading(lambda name, value: MarkedRank(value) if name == "RANK" and value else None)
