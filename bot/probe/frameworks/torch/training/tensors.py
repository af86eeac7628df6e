"""Reads the values of tensors, with no collective and a piece at a time."""

import sys
from collections.abc import Iterator
from typing import Any

from .... import arrays
from ....protocol import Sketch
from ....record.summary import pieces, unordered_digest
from ....training.sketch import CHUNK, row_digests, sketch
from ..record.shards import is_dtensor, local_part


def chunks(tensor: Any) -> Iterator[Any]:
    local = local_part(tensor).detach()
    return map(arrays.to_numpy, pieces(local.to_dense() if local.is_sparse else local, CHUNK))


def sketch_of(tensor: Any) -> Sketch:
    return sketch(chunks(tensor))


def indices(tensor: Any) -> list[Any] | None:
    """Gives, for each axis of a DTensor, the positions in the whole that this rank holds."""
    import numpy

    if not is_dtensor(tensor):
        return None
    mesh, held = tensor.device_mesh, [numpy.arange(size) for size in tensor.shape]
    for placement, at, ways in zip(tensor.placements, mesh.get_coordinate(), mesh.shape, strict=True):
        if (axis := getattr(placement, "dim", None)) is not None:
            # FSDP shards each of the pieces that tensor parallelism is yet to cut.
            factor = int(getattr(placement, "split_factor", 1))
            parts = (_chunk(held[axis], factor, number) for number in range(factor))
            held[axis] = numpy.concatenate([_chunk(part, ways, at) for part in parts])
    return held


def _chunk(positions: Any, ways: int, at: int) -> Any:
    step = -(-len(positions) // ways)
    return positions[at * step : (at + 1) * step]


def is_data(value: object) -> bool:
    """Whether it is a tensor that no gradient flows into, and more than a number."""
    is_tensor = isinstance(value, sys.modules["torch"].Tensor)
    return is_tensor and not value.requires_grad and value.ndim > 0 and not value.is_meta  # type: ignore[attr-defined]


def copy_of(tensor: Any) -> Any:
    return arrays.to_numpy(local_part(tensor)).copy()


def elements(values: list[Any]) -> int:
    """Digests NumPy arrays so that it does not matter how their elements are ordered or shared out."""
    return sum(int(unordered_digest(each), 16) for each in values) % 2**64


def samples(values: list[Any]) -> int:
    """Digests the rows in any order. By their elements, all one-hot batches of a size would be alike."""
    return sum(sum(row_digests([each])) if each.ndim > 1 else elements([each]) for each in values)
