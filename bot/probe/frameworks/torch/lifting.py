"""Runs a test that is written for one rank as each of several, all with the same input."""

import os
import random
import sys
import time
from importlib import import_module
from typing import Any

from ...audit import on_audit
from ...channel import Channel
from ...names import is_test_code
from ...patching import around
from ...protocol import ProbeJob, SizeOverruled
from ...ranks.files import MAX_LAG_SECONDS, mark
from ...ranks.lockstep import POLL_SECONDS
from ...record.contents import digest
from .groups import JOINING


class Lifting:
    def __init__(self, job: ProbeJob, channel: Channel) -> None:
        self._channel, self._is_overruled = channel, False
        self._job, self._rank, self._worlds = job, int(os.environ["RANK"]), 0
        self._torch: Any = None
        # Of the present world: whether we made it, and whether it has a mesh.
        self._is_ours = self._has_mesh = False
        # By id, the sizes of the parameters and buffers of the modules that the test has called or sharded.
        self.weights: dict[int, int] = {}
        self._tests = 0
        on_audit(self._opening, "open")

    def install(self, torch: Any) -> None:
        self._torch = torch
        torch.nn.modules.module.register_module_forward_pre_hook(self._weigh)
        torch.nn.modules.module.register_module_parameter_registration_hook(self._weigh_shard)
        for module in (torch.distributed, torch.distributed.distributed_c10d):
            around(module, "init_process_group")(self._joining)
        around(import_module("torch.distributed.device_mesh").DeviceMesh, "__init__")(self._making_mesh)

    def start(self) -> None:
        self.weights, self._tests = {}, self._tests + 1
        random.seed(0)
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed(0)
        if torch := self._torch:
            torch.manual_seed(0)
            if self._job.launch == "joined" and not torch.distributed.is_initialized():
                torch.distributed.init_process_group("gloo")
                self._is_ours = True
            elif self._is_overruled and torch.distributed.is_initialized():
                self._channel.send(SizeOverruled())

    def _joining(self, join: Any, *args: Any, **kwargs: Any) -> Any:
        """Keeps the test's backend. Where it meets, and as which rank, is for one process alone."""
        # The project has seen the launcher's variables, and makes the world itself.
        if self._is_ours and self._torch.distributed.is_initialized():
            self._torch.distributed.destroy_process_group()
        self._is_ours = self._has_mesh = False
        given = dict(zip(JOINING, args, strict=False), **kwargs)
        callers = self._channel.project.stack()[-1:]
        is_projects = not any(is_test_code(at.path) for at in callers)
        self._is_overruled = is_projects and given.get("world_size", -1) not in (-1, self._job.count)
        if self._is_overruled:
            self._channel.send(SizeOverruled())
        self._worlds += 1
        store = f"file://{self._job.scratch}/lifted-{self._worlds}"
        given |= {"init_method": store, "store": None, "rank": self._rank, "world_size": self._job.count}
        return join(**given)

    def _making_mesh(self, make: Any, mesh: Any, *args: Any, **kwargs: Any) -> None:
        """A first mesh that leaves ranks out was sized for one. Later ones may be its slices."""
        make(mesh, *args, **kwargs)
        if not self._has_mesh and mesh.size() < self._job.count:
            self._is_overruled = True
            self._channel.send(SizeOverruled())
        self._has_mesh = True

    def _opening(self, args: tuple[Any, ...]) -> None:
        """The test may read what only the first rank writes, so the others let that one read it first."""
        file, _, flags = args
        if flags & os.O_ACCMODE != os.O_RDONLY or not str(file).startswith(self._job.scratch):
            return
        if any(is_test_code(at.path) for at in self._channel.project.stack()[-1:]):
            read = f"{self._job.scratch}/read-{digest([self._tests, str(file)])}"
            deadline = time.monotonic() + MAX_LAG_SECONDS
            if not self._rank:
                mark(read)
            while not os.path.exists(read) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)

    def _weigh(self, module: Any, inputs: object) -> None:
        for each in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            self.weights[id(each)] = (each.to_local() if hasattr(each, "to_local") else each).numel()

    def _weigh_shard(self, module: Any, name: str, weight: Any) -> None:
        if hasattr(weight, "to_local"):
            self.weights[id(weight)] = weight.to_local().numel()
