"""Puts the simulation together as PyTorch loads."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..imports import Imports
from ..old_torch import is_old
from ..patching import amending, around
from ..witness import Witness
from .api import simulate_api
from .binding import Binding, Rank
from .devices import VISIBLE, Devices
from .parallel import Parallel
from .placement import Placement
from .randomness import Randomness
from .tensors import Tensors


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

    def host_device(self, tensors: Any) -> int | None:
        """The host's number of the device that these are on."""
        index = self.placement.first(tensors) if self.placement else None
        return None if index is None else self.devices.visible[index]

    def _simulate(self, torch: Any) -> None:
        if is_old(torch) or not hasattr(torch, "_C"):  # or the project's own module of that name
            return
        devices, witness = self.devices, self._witness
        # Launchers count the entries, where they would otherwise ask nvidia-smi.
        os.environb.setdefault(VISIBLE, ",".join(map(str, range(self._count))).encode())
        placement = self.placement = Placement(torch, devices)
        randomness = Randomness(torch, devices, self._count)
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

        @around(type(os.environ), "__getitem__")
        def reading(read: Any, environ: Any, name: str) -> Any:
            value = read(environ, name)
            return Rank(value) if name == "RANK" else value
