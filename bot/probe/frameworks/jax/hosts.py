"""Makes this process one of several JAX hosts on loopback, and sees where it waits for the others."""

from __future__ import annotations

import math
import os
import sys
import threading
import traceback
from importlib import import_module
from types import FrameType
from typing import TYPE_CHECKING, Any

from ...patching import around
from ...project import module_of
from ...protocol import Collective
from ...ranks.monitor import PendingCollective
from ...ranks.table import Table
from ...record import recorder
from ...start.handover import HOST_VARIABLE
from . import private

if TYPE_CHECKING:
    from ...instruments import Instruments

_HERE = "127.0.0.1"
# A compiled function has no frame of its own, so a host may also wait where we call it or read its result.
_WAITS_IN = ("jax", f"{__package__}", recorder.__name__)


def join_hosts(jax: Any, instruments: Instruments) -> None:
    job, monitor, host = instruments.job, instruments.monitor, int(os.environ[HOST_VARIABLE])
    address = f"{_HERE}:{instruments.ports.own_port(1)}"
    os.environ["no_grpc_proxy"] = _HERE  # noqa: SIM112
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    # The host's name need not resolve in a sandbox.
    private.MAKE_GLOO.around(lambda make, *args, **kwargs: make(*args, **{**kwargs, "hostname": _HERE}))
    jax.distributed.initialize(
        address, job.hosts, host, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    # The project's own call finds that done.
    around(jax.distributed, "initialize", "shutdown")(lambda *args, **kwargs: None)
    monitor.launched_as(host, job.hosts)
    monitor.join(host, job.hosts, "hosts", False, Table(f"{job.scratch}/hosts-settled", host, job.hosts))
    monitor.watch_unseen(lambda: _call_under_way(instruments))
    _watch_gathering(jax, instruments, Table(f"{job.scratch}/hosts-gathered", host, job.hosts))


def _watch_gathering(jax: Any, instruments: Instruments, table: Table) -> None:
    """Blocks hosts that gather arrays of unequal sizes, as NCCL would. gloo aborts, with no word of where."""

    def meet(size: int) -> None:
        name = _called(instruments, sys._getframe()) or "process_allgather"
        collective = Collective(name, instruments.project.stack(), (size,), "elements")
        step = PendingCollective(collective, table, table.append(str(size)))
        instruments.monitor.hold(step, until=lambda: step.is_met)

    @around(import_module("jax.experimental.multihost_utils"), "process_allgather")
    def gathering(gather: Any, in_tree: Any, *args: Any, **kwargs: Any) -> Any:
        for leaf in jax.tree.leaves(in_tree):
            if getattr(leaf, "is_fully_addressable", True):
                meet(math.prod(getattr(leaf, "shape", ())))
        return gather(in_tree, *args, **kwargs)


def _call_under_way(instruments: Instruments) -> PendingCollective | None:
    """XLA's collectives cannot be seen, so a call into JAX in which the process idles stands for one."""
    thread = threading.main_thread().ident or 0
    frame = sys._current_frames().get(thread)
    is_held = instruments.progress and instruments.progress.is_held
    if is_held or not frame or not module_of(frame).startswith(_WAITS_IN):
        return None
    name = _called(instruments, frame) or "a computation of all hosts"
    return PendingCollective(Collective(name, instruments.project.stack(frame)), thread=thread)


def _called(instruments: Instruments, frame: FrameType) -> str:
    """Gives the public function of JAX that the project has called, if any."""
    name = ""
    for each, _ in traceback.walk_stack(frame):
        if instruments.project.path(each.f_code.co_filename):
            break
        if (module := module_of(each)).startswith("jax"):
            name = each.f_code.co_name * (module != private.API_WRAPPER)
    return name if name.isidentifier() and not name.startswith("_") else ""
