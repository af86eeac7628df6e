"""Does with gloo what NCCL allows and gloo refuses, or does otherwise."""

from collections.abc import Callable, Sequence
from typing import Any

from ....errors import keep_sizes
from ....protocol import Indivisible
from .. import private
from ..groups import Group

_GLOO_TYPES = {"float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"}
# Collectives that only copy.
_COPYING = ("broadcast", "all_gather", "gather", "scatter", "all_to_all")
_INTEGERS = {1: "uint8", 8: "int64"}


def with_gloo_types(torch: Any, name: str, call: dict[str, Any]) -> dict[str, Any]:
    """Has gloo copy float8 and complex numbers as integers of their size."""

    def converted(value: Any) -> Any:
        if not torch.is_tensor(value) or not str(value.dtype).startswith(("torch.float8", "torch.complex64")):
            return value
        return value.detach().view(getattr(torch, _INTEGERS[value.element_size()]))

    return dict(private.TREE_MAP(converted, call)) if private.OPERATORS[name][0] in _COPYING else call


def beyond_gloo(torch: Any, name: str, call: dict[str, Any]) -> str | None:
    """Says what gloo cannot do here. This is asked beforehand, as gloo would fail only in a later wait."""
    if name in ("send", "recv_", "barrier") or _averages_a_count(torch, name, call):
        return None
    averages = _averages(torch, call)
    for tensor in filter(torch.is_tensor, private.TREE_LEAVES(call)):
        kind = str(tensor.dtype).removeprefix("torch.")
        if kind not in _GLOO_TYPES:
            return f"{kind} tensors"
        if averages and not tensor.is_floating_point():
            return f"a mean of {kind} tensors"
    return None


def _averages(torch: Any, call: dict[str, Any]) -> bool:
    reduction: Any = call.get("reduce_op")
    return hasattr(reduction, "op") and reduction.op() == int(torch.distributed.ReduceOp.AVG)


def _averages_a_count(torch: Any, name: str, call: dict[str, Any]) -> bool:
    """Lightning does so with the batch size of each value that is logged with `sync_dist`."""
    tensors = call["tensors"] if name == "allreduce_" and _averages(torch, call) else ()
    return [(each.ndim, each.dtype) for each in tensors] == [(0, torch.int64)]


def as_nccl(
    torch: Any, name: str, call: dict[str, Any], group: Group, gloo: Callable[[dict[str, Any]], Any]
) -> Any:
    if name in ("send", "recv_") and is_channels_last(torch, call["tensors"][0]):
        return gloo({**call, "tensors": [_flat(call["tensors"][0])]})
    if name in ("_allgather_base_", "_reduce_scatter_base_"):
        # NCCL asks only that the numbers of elements fit.
        flat = {key: _flat(call[key]) for key in ("output_tensor", "input_tensor")}
        return call["output_tensor"], gloo({**call, **flat})[1]
    if name == "alltoall_base_" and not call["input_split_sizes"] and len(call["input"]) % group.size:
        # gloo splits the bytes, wherever that cuts.
        rows = len(call["input"])
        refusal = RuntimeError(f"all_to_all_single cannot split {rows} rows over {group.size} ranks evenly")
        raise keep_sizes(refusal, Indivisible(rows, group.size, axis=0))
    if _averages_a_count(torch, name, call):
        # NCCL sums, and then divides as integers.
        (work := _backend(torch, call).allreduce(call["tensors"])).wait()
        return [call["tensors"][0].div_(group.size, rounding_mode="trunc")], work.boxed()
    if name == "allreduce_" and any(tensor.requires_grad for tensor in call["tensors"]):
        # gloo divides for a mean in autograd's sight.
        return call["tensors"], gloo({**call, "tensors": [tensor.data for tensor in call["tensors"]]})[1]
    if name == "reduce_" and call["root_rank"] != group.rank:
        # gloo leaves partial sums in the other ranks' tensors.
        return gloo({**call, "tensors": [tensor.clone() for tensor in call["tensors"]]})
    if name == "allgather_" and _differ([*call["output_tensors"][0], *call["input_tensors"]]):
        work = _exchange(torch, call, call["output_tensors"][0], call["input_tensors"] * group.size)
        return call["output_tensors"], work
    if name == "alltoall_":
        return call["output_tensors"], _exchange(torch, call, call["output_tensors"], call["input_tensors"])
    if name == "reduce_scatter_" and _differ([*call["input_tensors"][0], *call["output_tensors"]]):
        parts = call["input_tensors"][0]
        whole = torch.cat([part.detach().reshape(-1) for part in parts])
        options = torch.distributed.AllreduceOptions()
        options.reduceOp = torch.distributed.ReduceOp(
            torch.distributed.ReduceOp.RedOpType(call["reduce_op"].op())
        )
        work = _backend(torch, call).allreduce([whole], options)
        work.wait()
        _fill(call["output_tensors"][0], whole.split([part.numel() for part in parts])[group.rank])
        return call["output_tensors"], work.boxed()
    return gloo(call)


def is_channels_last(torch: Any, tensor: Any) -> bool:
    return any(
        tensor.is_contiguous(memory_format=each) for each in (torch.channels_last, torch.channels_last_3d)
    )


def is_dense(tensor: Any) -> bool:
    """Whether its elements fill one stretch of memory, in any order of the axes."""
    return bool(tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).is_contiguous())


def _backend(torch: Any, call: dict[str, Any]) -> Any:
    """Gives gloo itself, below the dispatcher."""
    return private.GET_BACKEND(
        torch.distributed.ProcessGroup.unbox(call["process_group"]), torch.device("cpu")
    )


def _differ(tensors: Sequence[Any]) -> bool:
    return len({tensor.shape for tensor in tensors}) > 1


def _flat(tensor: Any) -> Any:
    """Gives its memory as it lies, which is what NCCL copies."""
    return tensor.detach().as_strided([tensor.numel()], [1]) if is_dense(tensor) else tensor


def _fill(tensor: Any, values: Any) -> None:
    tensor.detach().copy_(values.view(tensor.shape))


def _exchange(torch: Any, call: dict[str, Any], outputs: Sequence[Any], inputs: Sequence[Any]) -> Any:
    """Sends the nth input to the nth rank."""
    sent = torch.cat([tensor.detach().reshape(-1) for tensor in inputs])
    sizes = [tensor.numel() for tensor in outputs]
    received = sent.new_empty(sum(sizes))
    work = _backend(torch, call).alltoall_base(received, sent, sizes, [tensor.numel() for tensor in inputs])
    work.wait()
    for output, values in zip(outputs, received.split(sizes), strict=True):
        _fill(output, values)
    return work.boxed()
