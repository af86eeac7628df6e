"""Sees each collective on its way to gloo. Python's, DDP's and DTensor's all pass PyTorch's dispatcher."""

import ast
import re
import time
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
from .groups import Group, Groups
from .nccl import as_nccl, beyond_gloo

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
        group = self._groups.by_name.get(
            torch.distributed.ProcessGroup.unbox(call["process_group"]).group_name
        )

        def gloo(call: dict[str, Any]) -> Any:
            return operator.redispatch(keys.remove(self._keys.BackendSelect), *call.values())

        with private.NO_MODES():
            if group is None or keys.has(self._keys.Meta):
                return gloo(call)
            self._enter(name, call, group)
            if not group.nccl:
                return gloo(call)
            if lacking := beyond_gloo(torch, name, call):
                self._channel.needs_gpu(f"gloo lacks this {private.OPERATORS[name][0]}: {lacking}")
            try:
                return as_nccl(torch, name, call, group, gloo)
            except RuntimeError as error:
                if _LACKING.search(str(error)):
                    self._channel.needs_gpu(
                        f"gloo lacks this {private.OPERATORS[name][0]}: {str(error).splitlines()[0]}"
                    )
                raise

    def _enter(self, name: str, call: dict[str, Any], group: Group) -> None:
        op, sized = private.OPERATORS[name]
        for listener in self.listeners:
            listener(op, call)
        if group.nccl and group.rank in (call.get("dst"), call.get("src")):
            self._channel.needs_gpu("gloo cannot send to the sender")
        pair = {"send": (group.rank, call.get("dst")), "recv": (call.get("src"), group.rank)}.get(op)
        table = group.table(*pair, call["tag"]) if pair else group.table()  # type: ignore[arg-type]
        entered = _described(op, call, sized)
        # A receiver's buffer may be larger than the message.
        row = table.append("" if pair else repr(entered))
        frames = self._channel.project.stack()
        step = PendingCollective(replace(entered, frames=frames, times_out=group.times_out), table, row)
        on_device = group.nccl and group.size > 1 and self._cuda and op != "barrier"
        self._monitor.enter(step, self._cuda.host_device(call.values()) if self._cuda and on_device else None)
        # gloo would abort, or mix the two. NCCL waits for ever, or returns garbage.
        if table.disagrees(row) and not self._is_expected_to_raise():
            step.collective = replace(step.collective, times_out=False)
            while True:
                time.sleep(3600)

    def _is_expected_to_raise(self) -> bool:
        frames = self._channel.project.callers()
        return any(frame.f_lineno in _lines_that_must_raise(frame.f_code.co_filename) for frame in frames)


def _described(op: str, call: dict[str, Any], sized: str | None) -> Collective:
    tensors = call[sized] if sized else []
    while isinstance(tensors, list) and tensors and isinstance(tensors[0], list):
        tensors = tensors[0]
    tensors = tensors if isinstance(tensors, list) else [tensors]
    sizes = tuple(tensor.numel() for tensor in tensors)
    # Older PyTorch does not tell the dispatcher's kernels which reduction it is.
    reduction = call["reduce_op"].op() if hasattr(call.get("reduce_op"), "op") else 0
    return Collective(
        op,
        (),
        sizes[:1] if len(set(sizes)) == 1 and sized != "tensors" else sizes,
        str(tensors[0].dtype).removeprefix("torch.") if tensors else "",
        call.get("root_rank"),
        "".join(_REDUCTIONS[reduction:][:1]),
    )


@cache
def _lines_that_must_raise(filename: str) -> frozenset[int]:
    tree = syntax_of(filename)
    blocks = (node for node in ast.walk(tree) if isinstance(node, ast.With))
    raising = (node for node in blocks if any("raises" in ast.unparse(item).lower() for item in node.items))
    return frozenset(line for node in raising for line in range(node.lineno, (node.end_lineno or 0) + 1))
