"""Process groups: gloo in the place of NCCL, and a table for each."""

from __future__ import annotations

import hashlib
import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..cuda.simulation import Cuda
from ..job import Project
from ..patching import around
from .member import Member, Step
from .table import Table

_OURS = frozenset({"gloo", "nccl", "undefined"})
_JOINING = ("backend", "init_method", "timeout", "world_size", "rank")
# A group that gives up this soon is left to: its test may be about the timeout.
SHORT_TIMEOUT_SECONDS = 8


@dataclass
class Group:
    path: str
    rank: int
    size: int
    # The project asked for NCCL.
    nccl: bool
    impatient: bool
    _tables: dict[tuple[int, ...], Table] = field(default_factory=dict)

    def table(self, *channel: int) -> Table:
        """Of the whole group, or of a sender, a receiver and a tag."""
        if channel not in self._tables:
            column, width = (int(self.rank == channel[1]), 2) if channel else (self.rank, self.size)
            self._tables[channel] = Table("-".join([self.path, *map(str, channel)]), column, width)
        return self._tables[channel]


class Groups:
    def __init__(self, project: Project, member: Member, cuda: Cuda | None) -> None:
        self._project, self._member, self._cuda = project, member, cuda
        self.by_name: dict[str, Group] = {}
        self._world = "group"
        # With no simulated devices, NCCL and the default backend may be real ones.
        self._watched = _OURS if cuda else frozenset({"gloo"})

    def install(self, torch: Any) -> None:
        dist, c10d = torch.distributed, torch.distributed.distributed_c10d
        self._torch = torch
        around(c10d, "_new_process_group_helper")(self._make)
        around(dist.ProcessGroupGloo, "__init__")(_on_one_device(dist.ProcessGroupGloo))
        for module in (dist, c10d):
            around(module, "init_process_group")(self._join)
            around(module, "destroy_process_group")(self._destroy)

    def _join(self, join: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(_JOINING, args, strict=False), **kwargs)
        names = _names(given.get("backend") or "undefined")
        if not names <= _OURS or self._torch.distributed.is_initialized():
            return join(*args, **kwargs)
        rank, size = _number(given, "rank", "RANK"), _number(given, "world_size", "WORLD_SIZE")
        patient = _is_short(given.get("timeout")) or not names <= self._watched
        step = Step("init_process_group", self._project.stack(), patient=patient, polls=True)
        with self._member.meeting(step, rank, size):
            return join(*args, **kwargs)

    def _destroy(self, destroy: Any, group: Any = None) -> None:
        is_world = group is None or group is self._torch.distributed.group.WORLD
        name = getattr(group, "group_name", "")
        destroy(group)
        self.by_name.pop(name, None)
        if is_world:
            self.by_name.clear()
            self._member.leave()

    def _meeting(self, size: int, rank: int, ranks: list[int], name: str, patient: bool) -> Step:
        """Ranks that have all come to make a group are only slow."""
        if not ranks:
            return Step("init_process_group", self._project.stack(), patient=patient, polls=True)
        digest = hashlib.sha256(f"{name}{ranks}".encode()).hexdigest()
        table = Table(f"{self._project.scratch}/{self._world}-new-{digest}", rank, size)
        return Step("new_group", self._project.stack(), "", table, table.append(""), patient, polls=True)

    def _make(
        self, make: Any, size: int, rank: int, ranks: list[int], backend: Any, *args: Any, **kwargs: Any
    ) -> Any:
        names, c10d = _names(backend), self._torch.distributed.distributed_c10d
        is_outside = ranks and c10d.get_rank() not in ranks
        if is_outside or not names <= self._watched:
            return make(size, rank, ranks, backend, *args, **kwargs)
        impatient = _is_short(kwargs.get("timeout"))
        # The options have another name before PyTorch 2.6.
        kwargs.update(dict.fromkeys(kwargs.keys() & {"backend_options", "pg_options", "device_id"}))
        step = self._meeting(size, rank, ranks, args[1] if args[1:] else kwargs["group_name"], impatient)
        with self._member.meeting(step), self._torch._C.DisableTorchFunction():
            made, store = make(size, rank, ranks, c10d.Backend("gloo"), *args, **kwargs)
            gloo = made._get_backend(self._torch.device("cpu"))
            # Groups of one name follow each other, and may share a store.
            token = self._torch.tensor([secrets.randbits(62)])
            gloo.broadcast([token]).wait()
        c10d._world.pg_map[made] = backend, store
        # Left to choose, PyTorch takes NCCL on a GPU host. That matters once the process uses a GPU.
        nccl = bool(
            self._cuda and ("nccl" in names or ("undefined" in names and self._cuda.devices.is_started))
        )
        name = f"{int(token):x}"
        path = os.path.join(self._project.scratch, f"group-{name}")
        self.by_name[made.group_name] = Group(path, rank, size, nccl, impatient)
        if not ranks:
            self._world = os.path.basename(path)
            self._member.join(rank, size, name, nccl, Table(f"{path}-settled", rank, size))
            if self._cuda:
                self._cuda.has_nccl |= nccl
                devices = self._cuda.devices
                devices.binding.joined(rank, nccl, is_bound=devices.chosen is not None)
        return made, store


def _on_one_device(gloo: Any) -> Callable[..., None]:
    """Each device has a thread that polls, and some projects make hundreds of groups."""
    device = cache(lambda pid: gloo.create_device(hostname="127.0.0.1"))

    def making(make: Any, backend: Any, *args: Any, **kwargs: Any) -> None:
        if len(args) == 3 and kwargs.keys() == {"timeout"}:
            options = gloo._Options()
            options._devices, options._timeout = [device(os.getpid())], kwargs.pop("timeout")
            args = (*args, options)
        make(backend, *args, **kwargs)

    return making


def _names(backend: object) -> set[str]:
    """`cpu:gloo,cuda:nccl` names two."""
    return {entry.rpartition(":")[2] for entry in str(backend).lower().split(",")}


def _number(given: dict[str, Any], name: str, variable: str) -> int:
    value = given.get(name, -1)
    text = str(value if value != -1 else os.environ.copy().get(variable, ""))
    return int(text) if text.isdigit() else 0


def _is_short(timeout: Any) -> bool:
    return timeout is not None and timeout.total_seconds() <= SHORT_TIMEOUT_SECONDS
