"""The functions of `torch.distributed` that work otherwise in an NCCL group."""

from typing import Any

from ....patching import amending, around
from ....ranks.monitor import PendingCollective
from ..cuda.devices import Devices
from ..cuda.limits import refusal
from ..groups import Groups
from .order import Order

_REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter_tensor", "reduce_scatter_single")


def simulate_nccl_api(dist: Any, devices: Devices, groups: Groups, order: Order) -> None:
    for module in (dist, dist.distributed_c10d):
        _barrier(module, devices, groups)
        _batches(module, dist.Work, groups, order)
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


def _batches(module: Any, work: type, groups: Groups, order: Order) -> None:
    class Batch(work):  # type: ignore[misc]
        def __init__(self, works: list[Any], steps: list[PendingCollective]) -> None:
            super().__init__()
            self._works, self._steps = works, steps

        def wait(self, *args: Any, **kwargs: Any) -> bool:
            # gloo would take a second wait for that of another message.
            while self._works:
                self._works.pop(0).wait(*args, **kwargs)
            return True

        def is_completed(self) -> bool:
            """gloo finishes only in a wait, which is short once all peers have come."""
            return all(step.is_met for step in self._steps) and self.wait()

    @around(module, "batch_isend_irecv")
    def batching(start: Any, p2p_op_list: Any) -> Any:
        with order.batch() as steps:
            works = start(p2p_op_list)
        group = groups.of(p2p_op_list[0].group)
        return [Batch(works, steps)] if group and groups.takes_nccl(group, [p2p_op_list[0].tensor]) else works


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
