"""Refuses what `ProcessGroupNCCL` refuses and gloo takes, in its words."""

from typing import Any

from ....channel import Channel
from ....errors import keep_sizes
from ....protocol import Indivisible
from ..cuda.limits import refusal
from ..cuda.placement import TensorPlacement
from ..cuda.visibility import is_called_directly
from ..groups import Group
from .translation import is_channels_last, is_dense

_BITWISE = ("BAND", "BOR", "BXOR")
# The arguments whose layout it checks. It copies the others.
_CONTIGUOUS = {
    **dict.fromkeys(("allreduce_", "broadcast_", "reduce_", "send", "recv_"), ("tensors",)),
    "allgather_": ("input_tensors",),
    "_allgather_base_": ("input_tensor", "output_tensor"),
    "reduce_scatter_": ("output_tensors",),
    "alltoall_base_": ("input", "output"),
    "alltoall_": ("input_tensors", "output_tensors"),
}
# Some versions copy a transposed tensor's memory for these, and others refuse it.
_SENDING = ("send", "recv_", "alltoall_base_", "alltoall_")


class Refusals:
    def __init__(self, torch: Any, placement: TensorPlacement, channel: Channel) -> None:
        self._torch, self._placement, self._channel = torch, placement, channel

    def check(self, name: str, call: dict[str, Any], group: Group, reduction: str) -> None:
        if name == "recv_any_source_":
            raise refusal(RuntimeError("ProcessGroupNCCL does not support recvAnysource"))
        if reduction in _BITWISE:
            raise refusal(ValueError(f"Cannot use ReduceOp.{reduction} with NCCL"))
        if name in ("_allgather_base_", "_reduce_scatter_base_"):
            _check_sizes(name, call["input_tensor"], call["output_tensor"], group.size)
        # PyTorch's own code has taken its CPU path, and would give NCCL other tensors.
        if name != "barrier" and is_called_directly():
            self._check_devices(name, call, group)
            for given in map(call.get, _CONTIGUOUS.get(name, ())):
                for tensor in given if isinstance(given, list) else [given]:
                    self._check_layout(name, tensor)

    def _check_devices(self, name: str, call: dict[str, Any], group: Group) -> None:
        on_host = self._placement.are_on_host(call.values())
        if on_host and all(on_host):
            raise refusal(RuntimeError("No backend type associated with device type cpu"))
        indices = self._placement.indices(call.values())
        if name.endswith(("coalesced_", "alltoall_")) and len(indices) > 1:
            raise refusal(ValueError("Expected list of tensors on the same device"))
        if group.device is not None and indices and group.device not in indices:
            said = f"Tensor found on device cuda:{indices[0]} but backend constrained to cuda:{group.device}"
            raise refusal(self._torch.distributed.DistBackendError(said))
        if len(indices) > 1 and not _is_copied(name):
            self._channel.needs_gpu("it gives NCCL tensors of two devices in one call")

    def _check_layout(self, name: str, tensor: Any) -> None:
        if tensor.is_sparse or tensor.is_contiguous() or is_channels_last(self._torch, tensor):
            return
        # CPU and CUDA kernels, such as attention's, order the axes of larger results differently.
        if is_dense(tensor) and (tensor.dim() > 2 or name in _SENDING):
            self._channel.needs_gpu("it gives NCCL a tensor whose axes are not in order in memory")
        raise refusal(ValueError("Tensors must be contiguous"))


def _check_sizes(name: str, given: Any, output: Any, ranks: int) -> None:
    """Only the numbers of elements must fit."""
    has, room = given.numel(), output.numel()
    if name == "_allgather_base_" and has * ranks != room:
        said = "output tensor size must be equal to world_size times input tensor size"
        sizes = Indivisible(
            account=f"all_gather has room for {room} elements, and {ranks} ranks give {has} each"
        )
    elif name == "_reduce_scatter_base_" and has != room * ranks:
        said = "input tensor must be the same size as output size times world size"
        sizes = Indivisible(
            account=f"reduce_scatter is given {has} elements, and {ranks} ranks take {room} each"
        )
        if given.dim() and len(given) % ranks:
            sizes = Indivisible(len(given), ranks, axis=0, splitter="reduce_scatter")
    else:
        return
    raise keep_sizes(refusal(ValueError(said)), sizes)


def _is_copied(name: str) -> bool:
    """Whether PyTorch copies this collective's lists to and from the device of its other tensor."""
    return name in ("allgather_", "reduce_scatter_")
