"""Sees each collective on its way to gloo. Python's, DDP's and DTensor's all pass PyTorch's dispatcher."""

import ast
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ...channel import Channel
from ...patching import around
from ...protocol import Collective
from ...ranks.monitor import PendingCollective, RankMonitor
from ...source import syntax_of
from . import private
from .cuda.simulation import Cuda
from .groups import SHORT_TIMEOUT_SECONDS, Group, Groups
from .nccl.api import simulate_nccl_api
from .nccl.order import Order
from .nccl.refusals import Refusals
from .nccl.translation import as_nccl, beyond_gloo, with_gloo_types
from .nccl.work import Works

_REDUCTIONS = ("", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM")
_LACKING = re.compile(
    r"not (be )?(support|implement)|unsupported|Invalid scalar type|Cannot use ReduceOp", re.IGNORECASE
)


class Collectives:
    def __init__(self, channel: Channel, monitor: RankMonitor, groups: Groups, cuda: Cuda | None) -> None:
        self._channel, self._monitor, self._groups, self._cuda = channel, monitor, groups, cuda
        # Called with the name and the arguments of each collective.
        self.listeners: list[Callable[[str, dict[str, Any]], None]] = []

    def install(self, torch: Any) -> None:
        self._torch, self._keys = torch, private.DISPATCH_KEY.get()
        self._order = Order(torch, self._channel, self._monitor, self._groups)
        if self._cuda and self._cuda.placement:
            self._placement = self._cuda.placement
            self._refusals = Refusals(torch, self._placement, self._channel)
            self._works = Works(torch)
            self._works.install()
            simulate_nccl_api(torch.distributed, self._cuda.devices, self._groups, self._order, self._works)
        # The registrations last as long as this object.
        self._library = torch.library.Library("c10d", "IMPL")
        for name in private.OPERATORS:
            kernel = partial(self._run, name, getattr(torch.ops.c10d, name).default)
            self._library.impl(name, kernel, "BackendSelect", with_keyset=True)

        # A frame of ours shows that the thread waits, where the project's own would be the innermost.
        @around(torch.distributed.Work, "wait")
        @private.FUTURE_WAIT.around
        def waiting(wait: Any, *args: Any, **kwargs: Any) -> Any:
            return wait(*args, **kwargs)

    def _run(self, name: str, operator: Any, keys: Any, *args: Any) -> Any:
        torch = self._torch
        call = dict(
            zip((each.name for each in getattr(operator, private.SCHEMA.name).arguments), args, strict=False)
        )
        group = self._groups.of(torch.distributed.ProcessGroup.unbox(call["process_group"]))

        def gloo(call: dict[str, Any]) -> Any:
            return operator.redispatch(keys.remove(self._keys.BackendSelect), *call.values())

        with private.NO_MODES():
            gives_up_soon = name == "monitored_barrier_" and call["timeout"] <= 1000 * SHORT_TIMEOUT_SECONDS
            if group is None or keys.has(self._keys.Meta) or gives_up_soon:
                return gloo(call)
            if is_nccl := self._groups.takes_nccl(group, call.values()):
                self._refusals.check(name, call, group, _reduction(call))
                self._groups.use(group, None if name == "barrier" else self._placement.first(call.values()))
            # Beside a CPU backend, two ranks might differ on which of them a call goes to.
            if (in_order := self._groups.takes_nccl(group, ())) and "tag" in call:
                call["tag"] = 0
            if name == "recv_any_source_":
                return gloo(call)
            step = self._enter(name, call, group, in_order)
            with self._monitor.starting(step):
                result = self._as_nccl(name, call, group, gloo) if group.nccl else gloo(call)
            if is_nccl:
                # Each operator's first argument is what it fills.
                self._works.add(result, step, args[0])
            return result

    def _as_nccl(self, name: str, call: dict[str, Any], group: Group, gloo: Callable[..., Any]) -> Any:
        call = with_gloo_types(self._torch, name, call)
        lacks = f"gloo lacks this {private.OPERATORS[name][0]}"
        if lacking := beyond_gloo(self._torch, name, call):
            self._channel.needs_gpu(f"{lacks}: {lacking}")
        try:
            return as_nccl(self._torch, name, call, group, gloo)
        except RuntimeError as error:
            if _LACKING.search(str(error)):
                self._channel.needs_gpu(f"{lacks}: {str(error).splitlines()[0]}")
            raise

    def _enter(self, name: str, call: dict[str, Any], group: Group, in_order: bool) -> PendingCollective:
        op, sized = private.OPERATORS[name]
        for listener in self.listeners:
            listener(op, call)
        if group.nccl and group.rank in (call.get("dst"), call.get("src")):
            self._channel.needs_gpu("gloo cannot send to the sender")
        if in_order:
            self._order.take_turn(group)
        entered = _described(op, call, sized)
        ends = (call.get("src", group.rank), call.get("dst", group.rank))
        if is_pair := op in ("send", "recv"):
            # On gloo a receiver's buffer may be larger than the message.
            table, agreed = group.table(*ends, call["tag"]), str(in_order and call["tensors"][0].nbytes)
        else:
            table, agreed = group.table(), repr(entered)
        frames, name = self._channel.project.stack(), os.path.basename(group.path)
        entered = replace(entered, frames=frames, times_out=group.times_out, group=name)
        step = PendingCollective(entered, table, table.append(agreed))
        self._monitor.enter(step)
        if in_order and is_pair:
            self._order.exchanging(group, step, *ends)
        elif group.nccl and not is_pair:
            self._order.collective(group, step, compares=in_order and op != "barrier")
        # gloo would abort, or mix the two. NCCL waits for ever, or returns garbage.
        if table.disagrees(step.row) and not self._is_expected_to_raise():
            step.collective = replace(entered, times_out=False, held="size" if is_pair else "")
            self._monitor.hold(step)
        return step

    def _is_expected_to_raise(self) -> bool:
        frames = self._channel.project.callers()
        return any(frame.f_lineno in _lines_that_must_raise(frame.f_code.co_filename) for frame in frames)


def _described(op: str, call: dict[str, Any], sized: str | None) -> Collective:
    tensors = call[sized] if sized else []
    while isinstance(tensors, list) and tensors and isinstance(tensors[0], list):
        tensors = tensors[0]
    tensors = tensors if isinstance(tensors, list) else [tensors]
    sizes = tuple(tensor.numel() for tensor in tensors)
    return Collective(
        op,
        (),
        sizes[:1] if len(set(sizes)) == 1 and sized != "tensors" else sizes,
        str(tensors[0].dtype).removeprefix("torch.") if tensors else "",
        call.get("root_rank"),
        _reduction(call),
    )


def _reduction(call: dict[str, Any]) -> str:
    # Older PyTorch does not tell the dispatcher's kernels which reduction it is.
    number = call["reduce_op"].op() if hasattr(call.get("reduce_op"), "op") else 0
    return "".join(_REDUCTIONS[number:][:1])


@cache
def _lines_that_must_raise(filename: str) -> frozenset[int]:
    tree = syntax_of(filename)
    blocks = (node for node in ast.walk(tree) if isinstance(node, ast.With))
    raising = (node for node in blocks if any("raises" in ast.unparse(item).lower() for item in node.items))
    return frozenset(line for node in raising for line in range(node.lineno, (node.end_lineno or 0) + 1))
