"""The functions of `torch.distributed` that work otherwise in an NCCL group."""

import sys
from contextlib import ExitStack
from typing import Any

from ....patching import amending, around
from .. import private
from ..cuda.devices import Devices
from ..cuda.limits import refusal
from ..cuda.visibility import sees_cuda
from ..groups import Groups
from .order import Order
from .work import Works

_REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter_tensor", "reduce_scatter_single")


def simulate_nccl_api(dist: Any, devices: Devices, groups: Groups, order: Order, works: Works) -> None:
    @around(dist.ProcessGroup, "name")
    def naming(ask: Any, process_group: Any) -> Any:
        is_nccl = (group := groups.of(process_group)) and groups.takes_nccl(group, ())
        return "nccl" if is_nccl and sees_cuda(sys._getframe(2)) else ask(process_group)

    _coalescing(groups, order, works)
    for module in (dist, dist.distributed_c10d):
        _barrier(module, devices, groups)
        _batches(module, groups, order, works)
        _splitting(module, groups)
        for name in _REDUCTIONS:
            _premultiplied(module, name)


def _premultiplied(module: Any, name: str) -> None:
    @amending(module, name)
    def reducing(arguments: dict[str, Any]) -> None:
        """gloo lacks the sum of multiples, which FSDP uses when it is given a factor to divide by."""
        kinds, op = module.ReduceOp, arguments.get("op")
        if op is not None and getattr(op, "op", None) == kinds.RedOpType.PREMUL_SUM:
            _, factor = op.__getstate__()
            arguments["op"] = kinds.SUM
            if "input" in arguments:
                arguments["input"] = arguments["input"] * factor
            else:
                arguments["tensor"].detach().mul_(factor)


def _barrier(module: Any, devices: Devices, groups: Groups) -> None:
    @amending(module, "barrier")
    def waiting(arguments: dict[str, Any]) -> None:
        """It is a reduction on the first of `device_ids`."""
        given, group = arguments.get("device_ids"), groups.of(arguments.get("group"))
        if group and group.nccl and isinstance(given, list) and given:
            groups.use(group, devices.checked(given[0]))
        arguments["device_ids"] = None


def _batches(module: Any, groups: Groups, order: Order, works: Works) -> None:
    @around(module, "batch_isend_irecv")
    def batching(start: Any, p2p_op_list: Any) -> Any:
        group = groups.of(p2p_op_list[0].group) if p2p_op_list else None
        is_nccl = group and groups.takes_nccl(group, [p2p_op_list[0].tensor])
        with order.batch():
            if not (group and is_nccl):
                return start(p2p_op_list)
            others = _without_own_messages(p2p_op_list, module.isend, group.ranks[group.rank])
            return [works.joined(start(others) if others else [])]


def _without_own_messages(operations: list[Any], isend: object, rank: int) -> list[Any]:
    """Copies what a rank sends to itself, as a ring of one does. gloo cannot."""
    own = [each for each in operations if each.peer == rank]
    sent = [each.tensor for each in own if each.op is isend]
    received = [each.tensor for each in own if each.op is not isend]
    if [(each.shape, each.dtype) for each in sent] != [(each.shape, each.dtype) for each in received]:
        return operations
    for source, target in zip(sent, received, strict=True):
        target.data.copy_(source.data)
    return [each for each in operations if each.peer != rank]


def _coalescing(groups: Groups, order: Order, works: Works) -> None:
    """gloo cannot group calls, so they start one by one and end as one `Work`."""
    batch, earlier = ExitStack(), list[Any]()

    @private.START_COALESCING.around
    def starting(start: Any, process_group: Any, *args: Any, **kwargs: Any) -> None:
        if not ((group := groups.of(process_group)) and group.nccl):
            start(process_group, *args, **kwargs)
            return
        batch.enter_context(order.batch())
        earlier[:] = works.open

    @private.END_COALESCING.around
    def ending(end: Any, process_group: Any, *args: Any, **kwargs: Any) -> Any:
        if not ((group := groups.of(process_group)) and group.nccl):
            return end(process_group, *args, **kwargs)
        batch.close()
        return works.joined([each for each in works.open if each not in earlier])


def _splitting(module: Any, groups: Groups) -> None:
    @around(module, "split_group")
    def splitting(
        split: Any,
        parent_pg: Any = None,
        split_ranks: Any = None,
        timeout: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Makes new groups, as gloo cannot split one."""
        parent, world = groups.of(parent_pg), groups.of(None)
        if not (parent and world and parent.nccl and split_ranks):
            return split(parent_pg, split_ranks, timeout, *args, **kwargs)
        if world.device is None:
            said = "No device associated with the default pg, not safe to split any process groups"
            raise refusal(RuntimeError(said))
        # Only the parent's ranks call it, and unless they are all, they must not wait for the others.
        options = {"backend": parent.backend, "use_local_synchronization": parent is not world}
        parts = [[parent.ranks[rank] for rank in part] for part in split_ranks]
        made = [(part, module.new_group(part, timeout, **options)) for part in parts]
        return next((group for part, group in made if world.rank in part), None)
