"""Checks that the ranks' shares add up to the input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy

SHOWN_POSITIONS = 8


@dataclass(frozen=True)
class ShareTally:
    """The flat positions that no rank got, that several got, and that the first got."""

    lost: Any
    repeated: Any
    first_share: Any

    @property
    def is_whole(self) -> bool:
        return not self.lost.size and not self.repeated.size


def tally(
    shares: Sequence[Any],
    elsewhere: Sequence[Any],
    shape: tuple[int, ...],
    count: int,
    pads: bool,
    strict: bool = False,
) -> ShareTally:
    """`elsewhere` holds what the function returned beside the shares, such as the remainder.

    A `strict` tally must show that it shares out at all, which copies of a short input do not.
    """
    size = int(numpy.prod(shape))
    # Within one rank's share a repeat is padding. A single result stands for all ranks.
    held = [numpy.unique(share) for share in shares] if len(shares) > 1 else shares
    times = numpy.bincount(numpy.concatenate(held), minlength=size)
    seen = times + numpy.bincount(numpy.concatenate(elsewhere), minlength=size)
    lost, repeated = numpy.flatnonzero(seen == 0), numpy.flatnonzero(times > 1)
    # With fewer entries than ranks, as with few key-value heads, ranks have to share.
    scarce = not strict and shape[axis_of(shares[0], shape)] < count
    # What cannot be shared out evenly is often replicated.
    replicated = not strict and any(each % count for each in shape) and (times == len(shares)).all()
    if (
        repeated.size
        and not lost.size
        and (scarce or replicated or _is_padding(shares, repeated, shape, count, pads))
    ):
        repeated = repeated[:0]
    return ShareTally(lost, repeated, shares[0])


def _is_padding(shares: Sequence[Any], repeated: Any, shape: tuple[int, ...], count: int, pads: bool) -> bool:
    """Whether the shares are equal, and padded with the first or last entries as a sampler's are."""
    if len({share.size for share in shares}) > 1:
        return False
    size, total = int(numpy.prod(shape)), sum(share.size for share in shares)
    in_order = numpy.concatenate(shares)[:size], numpy.stack(shares, 1).ravel()[:size]
    if pads or any(numpy.unique(start).size == size for start in in_order):
        return total < size * count
    axis = axis_of(repeated, shape)
    extra = numpy.unique(numpy.unravel_index(repeated, shape)[axis]).tolist()
    return len(extra) < shape[axis] and extra in ([shape[axis] - 1], list(range(len(extra))))


def axis_of(flat: Any, shape: tuple[int, ...], default: int = 0) -> int:
    """Gives the axis along which these positions are the smallest part."""
    parts = [
        numpy.unique(along).size / n for along, n in zip(numpy.unravel_index(flat, shape), shape, strict=True)
    ]
    return parts.index(min(parts)) if flat.size and min(parts) < 1 else default


def along(flat: Any, shape: tuple[int, ...], axis: int) -> tuple[tuple[int, ...], int]:
    """Gives the first few of these positions on one axis, and how many there are."""
    found = numpy.unique(numpy.unravel_index(flat, shape)[axis])
    return tuple(found[:SHOWN_POSITIONS].tolist()), int(found.size)
