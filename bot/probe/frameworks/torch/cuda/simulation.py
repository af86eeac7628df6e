"""Puts the simulation together as PyTorch loads."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from ....channel import Channel
from ....imports import Imports
from ....patching import amending
from ....protocol import HOST_VARIABLE
from ....variables import on_reading
from .. import private
from .api import simulate_api
from .binding import BindingChecker, MarkedRank
from .devices import VISIBLE, Devices
from .parallel import Parallel
from .placement import TensorPlacement
from .randomness import Randomness
from .tensors import Tensors


class _AllDevices(bytes):
    """Our own list of visible devices, told from an equal one that the project sets."""

    def __new__(cls, count: int) -> _AllDevices:
        return super().__new__(cls, ",".join(map(str, range(count))).encode())


class Cuda:
    def __init__(self, count: int, channel: Channel, on_count: Callable[[], None]) -> None:
        self._count, self._channel = count, channel
        self.devices = Devices(count, BindingChecker(channel), on_count)
        # None until PyTorch is imported.
        self.placement: TensorPlacement | None = None
        self.has_nccl = False
        # An answer that the simulation made up in this test, where a GPU would have given another.
        self.invented: str | None = None

    @property
    def is_in_use(self) -> bool:
        return self.devices.is_started or self.has_nccl

    def set_count(self, count: int) -> None:
        self._count = self.devices.installed = count
        if self.placement:
            self._randomness.set_count(count)
        if isinstance(vars(os.environb)["_data"].get(VISIBLE), _AllDevices):
            os.environb[VISIBLE] = _AllDevices(count)

    def host_device(self, tensors: Any) -> int | None:
        """Gives the number, among those of all hosts, of the device that these are on."""
        index = self.placement.first(tensors) if self.placement else None
        before = self._count * int(os.environ.get(HOST_VARIABLE, 0))
        return None if index is None else before + self.devices.visible[index]

    def install(self, torch: Any, imports: Imports) -> None:
        devices, on_invented = self.devices, partial(setattr, self, "invented")
        # Launchers count the entries, where they would otherwise ask nvidia-smi.
        os.environb.setdefault(VISIBLE, _AllDevices(self._count))
        placement = self.placement = TensorPlacement(torch, devices)
        randomness = self._randomness = Randomness(torch, devices, self._count)
        randomness.install()
        simulate_api(torch, devices, placement, self._channel, on_invented)
        Parallel(torch, devices, placement, on_invented).install(imports)
        Tensors(torch, devices, placement, randomness).install()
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
