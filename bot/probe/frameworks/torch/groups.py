"""Makes process groups with gloo in the place of NCCL, each with a table of how far its ranks have come."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from ...patching import around
from ...project import Project
from ...protocol import Collective
from ...ranks.monitor import PendingCollective, RankMonitor
from ...ranks.ports import Ports
from ...ranks.table import Table
from . import private
from .cuda.devices import is_cuda
from .cuda.parallel import takes_cpu_tensors
from .cuda.simulation import Cuda

_OURS = frozenset({"gloo", "nccl", "undefined"})
JOINING = ("backend", "init_method", "timeout", "world_size", "rank")
# A group that gives up this soon is left to: its test may be about the timeout.
SHORT_TIMEOUT_SECONDS = 8


@dataclass
class Group:
    # PyTorch's, which counts the calls of `new_group`.
    name: str
    path: str
    rank: int
    size: int
    # The global ranks of its members.
    ranks: list[int]
    # As the project named it, and whether a GPU host would give it NCCL, or only NCCL.
    backend: str
    nccl: bool
    is_nccl_only: bool
    # The index of its `device_id`.
    device: int | None
    times_out: bool
    _tables: dict[tuple[int | str, ...], Table] = field(default_factory=dict)

    def table(self, *channel: int | str) -> Table:
        """Gives the table of the whole group, or that of two ranks and a tag."""
        if channel not in self._tables:
            column, width = (int(self.rank == channel[1]), 2) if channel else (self.rank, self.size)
            self._tables[channel] = Table("-".join([self.path, *map(str, channel)]), column, width)
        return self._tables[channel]


class Groups:
    def __init__(self, project: Project, monitor: RankMonitor, ports: Ports, cuda: Cuda | None) -> None:
        self._project, self._monitor, self._ports, self._cuda = project, monitor, ports, cuda
        self.by_name: dict[str, Group] = {}
        # What the files of this world begin with, and the index of its `device_id`.
        self.world = "group"
        self._device: int | None = None
        # With no simulated devices, NCCL and the default backend may be real ones.
        self._watched = _OURS if cuda else frozenset({"gloo"})

    def install(self, torch: Any) -> None:
        dist, c10d = torch.distributed, torch.distributed.distributed_c10d
        self._torch = torch
        self._move_stores(dist)
        private.NEW_GROUP.around(self._make)
        around(dist.ProcessGroupGloo, "__init__")(_on_one_device(dist.ProcessGroupGloo))
        for module in (dist, c10d):
            around(module, "init_process_group")(self._join)
            around(module, "destroy_process_group")(self._destroy)

    def _move_stores(self, dist: Any) -> None:
        @around(dist.TCPStore, "__init__")
        def by_port(make: Any, store: Any, *args: Any, **kwargs: Any) -> None:
            given = dict(zip(("host_name", "port"), args, strict=False), **kwargs)
            host, port = given.pop("host_name"), given.pop("port")
            is_open = given.get("master_listen_fd") is not None
            make(store, host, port if is_open or not port else self._ports.own_port(port), *args[2:], **given)
            # The store's own port is passed on to other ranks.
            self._ports.record(store.port, store.port)

        @around(dist.FileStore, "__init__")
        def by_file(make: Any, store: Any, file_name: str, *args: Any, **kwargs: Any) -> None:
            make(store, self._ports.own_file(file_name), *args, **kwargs)

    def _pending(self, op: str, times_out: bool, table: Table | None = None) -> PendingCollective:
        collective = Collective(op, self._project.stack(), times_out=times_out)
        return PendingCollective(collective, table, table.append("") if table else 0, polls=True)

    def _join(self, join: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(JOINING, args, strict=False), **kwargs)
        is_new = not self._torch.distributed.is_initialized()
        # It binds the communicator. It neither makes the device current nor leads to PyTorch's lazy start.
        if (device := self._bound(kwargs)) is not None:
            given["backend"] = given.get("backend") or "nccl"
            kwargs["device_id"] = None
            if args:
                args = (given["backend"], *args[1:])
            else:
                kwargs["backend"] = given["backend"]
        names = _names(given.get("backend") or "undefined")
        if not names <= _OURS or not is_new:
            return join(*args, **kwargs)
        self._device = device
        rank, size = _number(given, "rank", "RANK"), _number(given, "world_size", "WORLD_SIZE")
        times_out = _is_short(given.get("timeout")) or not names <= self._watched
        step = self._pending("init_process_group", times_out)
        with self._monitor.making_group(step, rank, size):
            return join(*args, **kwargs)

    def _bound(self, arguments: dict[str, Any]) -> int | None:
        device = arguments.get("device_id")
        return self._cuda.devices.checked(device) if self._cuda and is_cuda(device) else None

    def _destroy(self, destroy: Any, group: Any = None) -> None:
        is_world = group is None or group is self._torch.distributed.group.WORLD
        name = getattr(group, "group_name", "")
        destroy(group)
        self.by_name.pop(name, None)
        if is_world:
            self.by_name.clear()
            self._monitor.leave()
        self._monitor.is_in_group = bool(self.by_name)

    def _meeting(
        self, size: int, rank: int, ranks: list[int], name: str, times_out: bool
    ) -> PendingCollective:
        """Enters the making of a group in a table, since ranks that have all come to it are only slow."""
        if not ranks:
            return self._pending("init_process_group", times_out)
        digest = hashlib.sha256(f"{name}{ranks}".encode()).hexdigest()
        table = Table(f"{self._project.scratch}/{self.world}-new-{digest}", rank, size)
        return self._pending("new_group", times_out, table)

    def _make(
        self, make: Any, size: int, rank: int, ranks: list[int], backend: Any, *args: Any, **kwargs: Any
    ) -> Any:
        names, c10d = _names(backend), self._torch.distributed.distributed_c10d
        is_outside = ranks and c10d.get_rank() not in ranks
        if is_outside or not names <= self._watched:
            return make(size, rank, ranks, backend, *args, **kwargs)
        times_out = _is_short(kwargs.get("timeout"))
        device = self._bound(kwargs) if self._device is None else self._device
        # The options have another name before PyTorch 2.6.
        kwargs.update(dict.fromkeys(kwargs.keys() & {"backend_options", "pg_options", "device_id"}))
        group_name = args[1] if args[1:] else kwargs["group_name"]
        # Left to choose, PyTorch takes NCCL on a GPU host.
        nccl = bool(self._cuda and ("nccl" in names or ("undefined" in names and self._cuda.devices.visible)))
        if nccl and ranks:
            # Groups of one name would get in each other's way now. NCCL's do only when they are used.
            args = (self._torch.distributed.PrefixStore(str(ranks), args[0]), *args[1:])
        elif not times_out:
            # gloo's would read each other's addresses, and then fail or wait in a way that varies.
            self.hold_if_name_is_taken(group_name, ranks, self._pending("new_group", times_out))
        step = self._meeting(size, rank, ranks, group_name, times_out)
        with self._monitor.making_group(step), private.NO_MODES():
            made, store = make(size, rank, ranks, c10d.Backend("gloo"), *args, **kwargs)
            gloo = private.GET_BACKEND(made, self._torch.device("cpu"))
            # Groups of one name follow each other, and may share a store.
            token = self._torch.tensor([secrets.randbits(62)])
            gloo.broadcast([token]).wait()
        private.GROUP_BACKENDS.get()[made] = backend, store
        name = f"{int(token):x}"
        path = os.path.join(self._project.scratch, f"group-{name}")
        members, is_only = ranks or list(range(size)), nccl and not takes_cpu_tensors(backend)
        group = Group(
            made.group_name, path, rank, size, members, str(backend), nccl, is_only, device, times_out
        )
        self.by_name[made.group_name] = group
        self._monitor.is_in_group = True
        if not ranks:
            self.world = os.path.basename(path)
            self._monitor.join(rank, size, name, nccl, Table(f"{path}-settled", rank, size))
        if self._cuda:
            self._cuda.made_group(nccl, is_named="nccl" in names, world_rank=None if ranks else rank)
            # With a device it connects at once.
            self.use(group, device)
        return made, store

    def hold_if_name_is_taken(self, name: str, ranks: list[int], step: PendingCollective) -> None:
        """Waits for ever if other ranks have made a group of this name with other members."""
        if len(ranks) > 1 and (world := self.of(None)):
            named = Table(f"{world.path}-named-{name}", world.rank, world.size)
            if named.disagrees(named.append(str(ranks))):
                self._monitor.hold(replace(step, table=named, row=0).held_for("name"))

    def takes_nccl(self, group: Group, arguments: Iterable[Any]) -> bool:
        """Whether a call with these would surely go to NCCL."""
        if not (group.nccl and self._cuda and self._cuda.placement):
            return False
        # A process that names no backend and never starts CUDA may be meant for a host without GPUs.
        if group.is_nccl_only and (group.backend != "undefined" or self._cuda.devices.is_started):
            return True
        return self._cuda.placement.first(arguments) is not None

    def use(self, group: Group, index: int | None) -> None:
        """Reports that this rank has NCCL work on a device."""
        if self._cuda and group.nccl and group.size > 1 and index is not None:
            self._monitor.uses(self._cuda.host_device(index), self._project.stack)

    def of(self, process_group: Any) -> Group | None:
        """Finds one of PyTorch's groups. None stands for the world."""
        meant = self._torch.distributed.group.WORLD if process_group is None else process_group
        return self.by_name.get(getattr(meant, "group_name", ""))


def _on_one_device(gloo: Any) -> Callable[..., None]:
    """Has all groups share one gloo device. Each has a thread that polls, and some projects make hundreds."""
    device = cache(lambda pid: gloo.create_device(hostname="127.0.0.1"))

    def making(make: Any, backend: Any, *args: Any, **kwargs: Any) -> None:
        if len(args) == 3 and kwargs.keys() == {"timeout"} and not private.GLOO_OPTIONS.is_missing:
            options = private.GLOO_OPTIONS()
            private.set_gloo_options(options, [device(os.getpid())], kwargs.pop("timeout"))
            args = (*args, options)
        make(backend, *args, **kwargs)

    return making


def _names(backend: object) -> set[str]:
    """Gives the backends' names, of which `cpu:gloo,cuda:nccl` has two."""
    return {entry.rpartition(":")[2] for entry in str(backend).lower().split(",")}


def _number(given: dict[str, Any], name: str, variable: str) -> int:
    value = given.get(name, -1)
    text = str(value if value != -1 else os.environ.copy().get(variable, ""))
    return int(text) if text.isdigit() else 0


def _is_short(timeout: Any) -> bool:
    return timeout is not None and timeout.total_seconds() <= SHORT_TIMEOUT_SECONDS
