"""Puts the simulation together as PyTorch loads."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..imports import Imports
from ..old_torch import is_old
from ..patching import amending
from ..variables import on_reading
from ..witness import Witness
from .api import simulate_api
from .binding import Binding, Rank
from .devices import VISIBLE, Devices
from .parallel import Parallel
from .placement import Placement
from .randomness import Randomness
from .tensors import Tensors


class _All(bytes):
    """Our own list of visible devices, told from an equal one that the project sets."""

    def __new__(cls, count: int) -> _All:
        return super().__new__(cls, ",".join(map(str, range(count))).encode())


class Cuda:
    def __init__(self, count: int, imports: Imports, witness: Witness, on_count: Callable[[], None]) -> None:
        self._count, self._imports, self._witness = count, imports, witness
        self.devices = Devices(count, Binding(witness), on_count)
        # None until PyTorch is imported.
        self.placement: Placement | None = None
        self.has_nccl = False
        imports.after("torch", self._simulate)

    @property
    def is_in_use(self) -> bool:
        return self.devices.is_started or self.has_nccl

    def recount(self, count: int) -> None:
        self._count = self.devices.installed = count
        if self.placement:
            self._randomness.recount(count)
        if isinstance(vars(os.environb)["_data"].get(VISIBLE), _All):
            os.environb[VISIBLE] = _All(count)

    def host_device(self, tensors: Any) -> int | None:
        """The host's number of the device that these are on."""
        index = self.placement.first(tensors) if self.placement else None
        return None if index is None else self.devices.visible[index]

    def _simulate(self, torch: Any) -> None:
        if is_old(torch) or not hasattr(torch, "_C"):  # or the project's own module of that name
            return
        devices, witness = self.devices, self._witness
        # Launchers count the entries, where they would otherwise ask nvidia-smi.
        os.environb.setdefault(VISIBLE, _All(self._count))
        placement = self.placement = Placement(torch, devices)
        randomness = self._randomness = Randomness(torch, devices, self._count)
        randomness.install()
        simulate_api(torch, devices, placement, witness)
        if torch.distributed.is_available():
            Parallel(torch, devices, placement, witness).install(self._imports)
        Tensors(torch, devices, placement, randomness).install()
        # Compiling for the CPU in every rank takes minutes, and says nothing of the GPU's kernels.
        stance = getattr(torch.compiler, "set_stance", None)
        if stance:
            self._imports.after("torch._dynamo", lambda module: stance("force_eager"))

        @amending(torch, "compile")
        def compiling(arguments: dict[str, Any]) -> None:
            """The default backend would be imported all the same."""
            if arguments.get("backend", "inductor") == "inductor":
                arguments.update(backend="eager", mode=None, options=None)

        Rank.binding = devices.binding

        on_reading(lambda name, value: Rank(value) if name == "RANK" and value else None)
