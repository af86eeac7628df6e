"""Makes this process one of several JAX hosts on loopback, and sees where it waits for the others."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Any

from ...patching import around
from ...project import module_of
from ...protocol import Collective
from ...ranks.monitor import PendingCollective
from ...ranks.table import Table
from ...start.handover import HOST_VARIABLE
from . import private

if TYPE_CHECKING:
    from ...instruments import Instruments

_HERE = "127.0.0.1"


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


def _call_under_way(instruments: Instruments) -> PendingCollective | None:
    """XLA's collectives cannot be seen, so a call into JAX in which the process idles stands for one."""
    thread = threading.main_thread().ident or 0
    frame = sys._current_frames().get(thread)
    if not frame or not module_of(frame).startswith("jax"):
        return None
    name = ""
    for each, _ in traceback.walk_stack(frame):
        if instruments.project.path(each.f_code.co_filename):
            break
        name = each.f_code.co_name if module_of(each).startswith("jax") else name
    name = name if name.isidentifier() and not name.startswith("_") else "a computation of all hosts"
    return PendingCollective(Collective(name, instruments.project.stack(frame)), thread=thread)
