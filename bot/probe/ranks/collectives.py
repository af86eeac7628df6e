"""Sees each collective on its way to gloo. Python's, DDP's and DTensor's all pass PyTorch's dispatcher."""

from __future__ import annotations

import ast
import re
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..cuda.simulation import Cuda
from ..patching import around
from ..source import syntax_of
from ..witness import Witness
from .groups import Group, Groups
from .member import Member, Step
from .nccl import as_nccl, beyond_gloo

# The operator, its name for users, and the argument whose sizes all ranks must agree on.
_OPERATORS = {
    "allreduce_": ("all_reduce", "tensors"),
    "allreduce_coalesced_": ("all_reduce", "tensors"),
    "broadcast_": ("broadcast", "tensors"),
    "reduce_": ("reduce", "tensors"),
    "allgather_": ("all_gather", "output_tensors"),
    "allgather_coalesced_": ("all_gather", "input_list"),
    "_allgather_base_": ("all_gather", "input_tensor"),
    "allgather_into_tensor_coalesced_": ("all_gather", "inputs"),
    "reduce_scatter_": ("reduce_scatter", "input_tensors"),
    "_reduce_scatter_base_": ("reduce_scatter", "input_tensor"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", "inputs"),
    "gather_": ("gather", "input_tensors"),
    "scatter_": ("scatter", "output_tensors"),
    "alltoall_": ("all_to_all", None),
    "alltoall_base_": ("all_to_all", None),
    "barrier": ("barrier", None),
    "send": ("send", "tensors"),
    "recv_": ("recv", "tensors"),
}
_LACKING = re.compile(
    r"not (be )?(support|implement)|unsupported|Invalid scalar type|Cannot use ReduceOp", re.IGNORECASE
)


class Collectives:
    def __init__(self, witness: Witness, member: Member, groups: Groups, cuda: Cuda | None) -> None:
        self._witness, self._member, self._groups, self._cuda = witness, member, groups, cuda
        # Called with the name and the arguments of each collective.
        self.listeners: list[Callable[[str, dict[str, Any]], None]] = []

    def install(self, torch: Any) -> None:
        self._torch = torch
        # The registrations last as long as this object.
        self._library = torch.library.Library("c10d", "IMPL")
        for name in _OPERATORS:
            if packet := getattr(torch.ops.c10d, name, None):
                self._library.impl(
                    name, partial(self._run, name, packet.default), "BackendSelect", with_keyset=True
                )

        # A frame of ours shows that the thread waits, where the project's own would be the innermost.
        @around(torch.distributed.Work, "wait")
        @around(torch._C.Future, "wait")
        def waiting(wait: Any, *args: Any, **kwargs: Any) -> Any:
            return wait(*args, **kwargs)

    def _run(self, name: str, operator: Any, keys: Any, *args: Any) -> Any:
        torch = self._torch
        call = dict(zip((each.name for each in operator._schema.arguments), args, strict=False))
        group = self._groups.by_name.get(
            torch.distributed.ProcessGroup.unbox(call["process_group"]).group_name
        )

        def gloo(call: dict[str, Any]) -> Any:
            return operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *call.values())

        with torch._C.DisableTorchFunction():
            if group is None or keys.has(torch._C.DispatchKey.Meta):
                return gloo(call)
            self._enter(name, call, group)
            if not group.nccl:
                return gloo(call)
            if lacking := beyond_gloo(torch, name, call):
                self._witness.needs_gpu(f"gloo lacks this {_OPERATORS[name][0]}: {lacking}")
            try:
                return as_nccl(torch, name, call, group, gloo)
            except RuntimeError as error:
                if _LACKING.search(str(error)):
                    self._witness.needs_gpu(
                        f"gloo lacks this {_OPERATORS[name][0]}: {str(error).splitlines()[0]}"
                    )
                raise

    def _enter(self, name: str, call: dict[str, Any], group: Group) -> None:
        op, sized = _OPERATORS[name]
        for listener in self.listeners:
            listener(op, call)
        if group.nccl and group.rank in (call.get("dst"), call.get("src")):
            self._witness.needs_gpu("gloo cannot send to the sender")
        channel = {"send": (group.rank, call.get("dst")), "recv": (call.get("src"), group.rank)}.get(op)
        table = group.table(*channel, call["tag"]) if channel else group.table()  # type: ignore[arg-type]
        detail = _detail(call, sized)
        # A receiver's buffer may be larger than the message.
        row = table.append("" if channel else f"{op} {detail}")
        frames = self._witness.project.stack()
        step = Step(op, frames, detail, table, row, patient=group.impatient)
        on_device = group.nccl and group.size > 1 and self._cuda and op != "barrier"
        self._member.enter(step, self._cuda.host_device(call.values()) if self._cuda and on_device else None)
        # gloo would abort, or mix the two. NCCL waits for ever, or returns garbage.
        if table.disagrees(row) and not self._is_expected_to_raise():
            step.patient = False
            while True:
                time.sleep(3600)

    def _is_expected_to_raise(self) -> bool:
        frames = self._witness.project.callers()
        return any(frame.f_lineno in _lines_that_must_raise(frame.f_code.co_filename) for frame in frames)


def _detail(call: dict[str, Any], sized: str | None) -> str:
    words = []
    if sized:
        tensors = call[sized]
        while isinstance(tensors, list) and tensors and isinstance(tensors[0], list):
            tensors = tensors[0]
        tensors = tensors if isinstance(tensors, list) else [tensors]
        sizes = [tensor.numel() for tensor in tensors]
        shown = sizes[:1] if len(set(sizes)) == 1 and sized != "tensors" else sizes
        words += [
            f"of {' + '.join(map(str, shown))} {str(tensor.dtype).removeprefix('torch.')}"
            for tensor in tensors[:1]
        ]
    if "root_rank" in call:
        words.append(f"with root {call['root_rank']}")
    # Older PyTorch does not tell the dispatcher's kernels which reduction it is.
    if hasattr(call.get("reduce_op"), "op"):
        names = ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM")
        words += [f"by {name}" for name in names[call["reduce_op"].op() :][:1] if name != "SUM"]
    return " ".join(words)


@cache
def _lines_that_must_raise(filename: str) -> frozenset[int]:
    tree = syntax_of(filename)
    blocks = (node for node in ast.walk(tree) if isinstance(node, ast.With))
    raising = (node for node in blocks if any("raises" in ast.unparse(item).lower() for item in node.items))
    return frozenset(line for node in raising for line in range(node.lineno, (node.end_lineno or 0) + 1))
