"""On one device: finds which part of which parameter each rank held, and takes on the ranks' first values."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ....protocol import Sketch, Sketches
from ....training.session import CannotRepeat, Session
from ....training.sketch import name_of
from ..record.shards import local_part
from .tensors import sketch_of
from .weights import SavedTensor


@dataclass(frozen=True)
class _Share:
    rank: int
    saved: SavedTensor
    # What to index the whole with; or, if it is flat, the whole's elements in a row.
    index: tuple[Any, ...]
    is_flat: bool = False

    def of(self, whole: Any) -> Any:
        local = local_part(whole).detach()
        local = local.to_dense() if local.is_sparse else local
        return (local.reshape(-1) if self.is_flat else local)[self.index]

    @property
    def place(self) -> str:
        return repr([each.numpy().tobytes() if hasattr(each, "numpy") else each for each in self.index])


class Shares:
    def __init__(self, session: Session, saved: Sequence[Sequence[SavedTensor]]) -> None:
        self._session, self._left = session, [[*each] for each in saved]
        self._shares: dict[str, list[_Share]] = {}
        # By the number of shards, which one each rank holds.
        self._order: dict[int, dict[int, int]] = {}
        self.has_guessed = False

    def take_on(self, own: Mapping[str, Any], writes: bool = True) -> None:
        """Without `writes` it is too late to change them, and they must be equal as they are."""
        holders = self._holders(own)
        # Shards that differ show the order of those that do not.
        for name in sorted(own, key=lambda name: -len({each.digest for _, each in holders[name]})):
            try:
                self._shares[name] = self._fit(name, own[name], holders[name])
            except CannotRepeat:
                if own[name].requires_grad:
                    raise
                continue
            for share in {each.place: each for each in self._shares[name]}.values() if writes else ():
                self._write(own[name], share)

    def sketches(self, tensors: Mapping[str, Any]) -> dict[int, Sketches]:
        """Gives by rank, and under its names, the sketches of the parts that it held."""
        found: dict[int, Sketches] = defaultdict(dict)
        for name, tensor in tensors.items():
            known: dict[str, Sketch] = {}
            for share in self._shares.get(name, ()):
                if (place := share.place) not in known:
                    known[place] = sketch_of(share.of(tensor))
                found[share.rank][share.saved.name] = known[place]
        return found

    def _holders(self, own: Mapping[str, Any]) -> dict[str, list[tuple[int, SavedTensor]]]:
        """Goes by values where they are unique, as pipeline stages may number their layers anew."""
        by_values, found = defaultdict(list), defaultdict[str, list[tuple[int, SavedTensor]]](list)
        if len({each.name for left in self._left for each in left} & own.keys()) < len(own):
            for name, tensor in own.items():
                by_values[name_of(sketch_of(tensor))].append(name)
        for rank, left in enumerate(self._left):
            names = [alike[0] if len(alike := by_values[each.digest]) == 1 else each.name for each in left]
            for name, each in zip(names, left, strict=True):
                found[name] += [(rank, each)] * (name in own)
            left[:] = [each for name, each in zip(names, left, strict=True) if name not in own]
        return found

    def _fit(self, name: str, tensor: Any, holders: Sequence[tuple[int, SavedTensor]]) -> list[_Share]:
        if not holders:
            raise CannotRepeat(f"no rank has a parameter that matches `{name}`")
        whole = tuple(tensor.shape)
        if all(each.indices is not None for _, each in holders):
            shares = [_Share(rank, each, _index(each.indices or [])) for rank, each in holders]
        elif all(each.shape == whole for _, each in holders):
            shares = [_Share(rank, each, (...,)) for rank, each in holders]
        else:
            shares = self._by_hand(name, whole, holders)
            is_seen = (name_of(sketch_of(each.of(tensor))) == each.saved.digest for each in shares)
            self.has_guessed |= tensor.requires_grad and not shares[0].is_flat and not all(is_seen)
        if len({(each.place, each.saved.digest) for each in shares}) > len({each.place for each in shares}):
            raise CannotRepeat(f"the ranks begin with different values of `{name}`")
        return shares

    def _by_hand(
        self, name: str, whole: tuple[int, ...], holders: Sequence[tuple[int, SavedTensor]]
    ) -> list[_Share]:
        """Takes plain tensors for consecutive shards, in the order of the ranks."""
        shapes, size = [each.shape for _, each in holders], math.prod(whole)
        if all(len(each) == 1 for each in shapes) and 0 <= sum(each[0] for each in shapes) - size < len(
            shapes
        ):
            ends = [0, *accumulate(each[0] for each in shapes)]
            return [
                _Share(rank, each, (slice(*ends[at : at + 2]),), is_flat=True)
                for at, (rank, each) in enumerate(holders)
            ]
        first = shapes[0]
        axes = [axis for axis, pair in enumerate(zip(first, whole, strict=False)) if pair[0] != pair[1]]
        if (
            len({*shapes}) > 1
            or len(first) != len(whole)
            or len(axes) != 1
            or whole[axes[0]] % first[axes[0]]
        ):
            raise CannotRepeat(f"the ranks' parts of `{name}` do not make up one device's")
        width = first[axes[0]]
        ways, distinct = whole[axes[0]] // width, [*dict.fromkeys(each.digest for _, each in holders)]
        order = {rank: distinct.index(each.digest) for rank, each in holders}
        if len(distinct) == ways:
            self._order[ways] = self._order.get(ways, {}) | order
        else:
            order = {rank: self._order.get(ways, {}).get(rank, rank % ways) for rank in order}
        before = (slice(None),) * axes[0]
        return [
            _Share(rank, each, (*before, slice(order[rank] * width, (order[rank] + 1) * width)))
            for rank, each in holders
        ]

    def _write(self, tensor: Any, share: _Share) -> None:
        import numpy

        values = sys.modules["torch"].from_numpy(
            numpy.fromfile(self._session.path(share.saved.file), "float32")
        )
        local = local_part(tensor).data
        if share.is_flat:
            # The last shard may be padded.
            share.of(local).copy_(values[: len(share.of(local))])
        else:
            local[share.index] = values.reshape(share.saved.shape).to(local.dtype)


def _index(positions: Sequence[Any]) -> tuple[Any, ...]:
    """Uses slices where it can, which copy nothing."""
    import numpy

    if all(len(each) and each[-1] - each[0] + 1 == len(each) for each in positions):
        return tuple(slice(int(each[0]), int(each[-1]) + 1) for each in positions)
    return tuple(map(sys.modules["torch"].from_numpy, numpy.ix_(*positions)))
