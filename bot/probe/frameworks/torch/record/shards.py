"""Reads a tensor that is spread over the ranks, without a collective."""

import math
import sys
from typing import Any

from .... import arrays
from .. import private


def is_dtensor(value: object) -> bool:
    return any(
        isinstance(value, getattr(sys.modules.get(name), "DTensor", ())) for name in private.DTENSOR_MODULES
    )


def local_part(tensor: Any) -> Any:
    """Gives a DTensor's shard. `to_local` would be recorded by autograd."""
    return getattr(tensor, private.LOCAL_TENSOR.name) if is_dtensor(tensor) else tensor


def term_of(tensor: Any, owner: Any = None) -> Any | None:
    """Gives this rank's term of the whole, which is the sum of all ranks' terms. None if the rank has it all.

    `owner` is the parameter, if `tensor` is its gradient.
    """
    if is_dtensor(tensor):
        return None if all(each.is_replicate() for each in tensor.placements) else _of_dtensor(tensor)
    whole = getattr(tensor if owner is None else owner, private.UNSHARDED_SIZE.name, None)
    return _of_flat(tensor, whole.numel()) if whole and tensor.numel() != whole.numel() else None


def _of_dtensor(tensor: Any) -> Any:
    import numpy

    mesh, local = tensor.device_mesh, arrays.to_numpy(local_part(tensor))
    if mesh.size() != sys.modules["torch.distributed"].get_world_size():
        raise arrays.NoValues
    whole = numpy.zeros(tuple(tensor.shape), local.dtype)
    own, weight = whole, 1.0
    for placement, at, ways in zip(tensor.placements, mesh.get_coordinate(), mesh.shape, strict=True):
        kind = type(placement).__name__
        if kind == "Shard":
            step = math.ceil(own.shape[placement.dim] / ways)
            own = own[(*[slice(None)] * placement.dim, slice(at * step, (at + 1) * step))]
        elif kind == "Replicate":
            weight *= at == 0
        elif kind == "Partial" and placement.reduce_op in ("sum", "avg"):
            weight /= ways if placement.reduce_op == "avg" else 1
        else:
            raise arrays.NoValues
    if own.shape != local.shape:
        raise arrays.NoValues
    if weight:
        own[...] = local if weight == 1 else local * weight
    return whole


def _of_flat(tensor: Any, size: int) -> Any:
    """Reads a flat parameter of FSDP 1, which is padded and cut into an equal piece for each rank."""
    import numpy

    dist, local = sys.modules["torch.distributed"], arrays.to_numpy(tensor)
    if local.shape != (math.ceil(size / dist.get_world_size()),):
        raise arrays.NoValues
    whole = numpy.zeros((dist.get_world_size(), local.size), local.dtype)
    whole[dist.get_rank()] = local
    return whole.ravel()[:size]
