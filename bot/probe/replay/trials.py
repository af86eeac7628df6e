"""Replays one recorded call at each count, at its own length and the next ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from . import ids
from .scene import Path, is_patched, slots
from .stage import Stage
from .tally import Tally, along, axis_of, tally

MAX_CANDIDATES = 12
MAX_AXES = 3
# A length that is a multiple of this times the count divides in any usual scheme, zigzag included.
ROUND = 4


@dataclass(frozen=True)
class Casting:
    """Which parts of the call are taken for the rank, the count and the data."""

    rank: Path | None
    count: Path | None
    marked: ids.Marked


@dataclass(frozen=True)
class Witness:
    """A call in which one member of the result was an exact share-out."""

    member: object
    # The axes that it may be split on.
    axes: list[int]
    # Which axis had to be lengthened for it, and by how much.
    lengthened: int
    extra: int


class Player:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._recording = recording = stage.recording
        self._found = dict(slots(recording.scene))
        self._pads = any(
            "pad" in name.lower()
            for name in (*recording.function.names, *recording.function.code.co_varnames)
        )

    def replay(self, counts: Sequence[int]) -> dict[str, object] | None:
        """None if the function does not turn out to share out one of its arguments."""
        for casting in itertools.islice(self._castings(), MAX_CANDIDATES):
            if witness := self._witness(casting):
                follows = self._follows_count(casting, witness)
                return self._judge(casting, witness.member, witness.axes, counts) if follows else None
        return None

    def _castings(self) -> Iterator[Casting]:
        recording = self._recording
        roles = {*recording.ranks, *recording.counts}
        data = {path: value for path, value in self._found.items() if path not in roles}
        for marked in ids.candidates(data):
            for count, rank in itertools.product(recording.counts or [None], recording.ranks or [None]):
                yield Casting(rank, count, marked)

    def _recorded_count(self, casting: Casting) -> int:
        count = self._found[casting.count] if casting.count else None
        return count if count and 2 <= count <= 64 else 2

    def _witness(self, casting: Casting) -> Witness | None:
        """Find the member of the result that is an exact share-out on a length that divides, and its axis."""
        count, shape = self._recorded_count(casting), casting.marked.shape
        axes = sorted(range(len(shape)), key=lambda axis: shape[axis] == 1)[:MAX_AXES]
        rounded = [(axis, extra) for axis in axes if (extra := -shape[axis] % (ROUND * count))]
        for axis, extra in [(0, 0), *rounded]:
            results = self._play(casting, count, axis, extra)
            for member in ids.parts(results[0]) if results else ():
                tried = self._tally(casting, results or [], member, count, axis, extra, strict=True)
                if not tried.is_whole:
                    continue
                if len(results or ()) == 1:
                    return Witness(member, axes, axis, extra)
                if 0 < tried.first_share.size < math.prod(ids.longer(shape, axis, extra)):
                    split = axis_of(tried.first_share, ids.longer(shape, axis, extra))
                    return Witness(member, [split], axis, extra)
        return None

    def _judge(
        self, casting: Casting, member: object, axes: list[int], counts: Sequence[int]
    ) -> dict[str, object]:
        trials: list[dict[str, object]] = []
        traced = self._recorded_count(casting), axes[0], 0
        for count in counts:
            # One more is the nearest length that does not divide; `count` more gets past too weak a guard.
            for axis, extra in [(axes[0], 0), *itertools.product(axes, (1, count))]:
                tried = self._try(casting, member, count, axis, extra)
                again = tried and not tried.is_whole and self._try(casting, member, count, axis, extra)
                if tried and again and _same(tried, again):
                    traced = traced if trials else (count, axis, extra)
                    trials.append(self._describe(casting.marked, tried, count, axis, extra))
                    break
        return {
            "argument": ".".join(map(str, casting.marked.path)),
            "counts": list(counts),
            "lines": self._stage.lines(lambda: self._play(casting, *traced)),
            "trials": trials,
        }

    def _follows_count(self, casting: Casting, witness: Witness) -> bool:
        """It may have been whole by chance, its sizes coming from another argument or an older attribute.

        A function that divides the length by the count is still whole at twice the length.
        """
        count = self._recorded_count(casting)
        for axis in [witness.lengthened] if witness.extra else witness.axes:
            extra = casting.marked.shape[axis] + 2 * witness.extra
            few, many = (self._try(casting, witness.member, n, axis, extra) for n in (count, 2 * count))
            if few and not few.is_whole:
                return False
        per_rank = bool(casting.rank) or self._recording.ambient_rank
        if few and many and per_rank and few.first_share.size == many.first_share.size:
            return False
        stale = casting.count is not None and is_patched(self._recording.scene, casting.count)
        return not stale or bool(many and many.is_whole)

    def _try(self, casting: Casting, member: object, count: int, axis: int, extra: int) -> Tally | None:
        results = self._play(casting, count, axis, extra)
        return self._tally(casting, results, member, count, axis, extra) if results else None

    def _play(self, casting: Casting, count: int, axis: int, extra: int) -> list[Any] | None:
        """Each rank's result, or the one result for all ranks. None if the function refuses, or warns."""
        recording = self._recording
        roles = {*recording.ranks, *recording.counts}
        data = {path: value for path, value in self._found.items() if path not in roles}
        edits = ids.edits(data, casting.marked, axis, extra)
        size = math.prod(ids.longer(casting.marked.shape, axis, extra))
        results: list[Any] = []
        for rank in range(count if casting.rank or recording.ambient_rank else 1):
            # A sampler may have no end.
            result = self._stage.call(edits, ([casting.rank], [casting.count]), rank, count, 4 * count * size)
            if result is None:
                return None
            results += result
        return results

    def _tally(
        self,
        casting: Casting,
        results: list[Any],
        member: object,
        count: int,
        axis: int,
        extra: int,
        strict: bool = False,
    ) -> Tally:
        shape = ids.longer(casting.marked.shape, axis, extra)
        size = math.prod(shape)
        shares = [ids.positions(ids.parts(result).get(member), casting.marked, size) for result in results]
        beside = not strict and member is not None and not casting.marked.by_index
        elsewhere = [ids.positions(result, casting.marked, size) for result in results] if beside else shares
        return tally(shares, elsewhere, shape, count, self._pads)

    def _describe(
        self, marked: ids.Marked, tried: Tally, count: int, axis: int, extra: int
    ) -> dict[str, object]:
        shape = ids.longer(marked.shape, axis, extra)
        shown = axis if extra else axis_of(tried.lost if tried.lost.size else tried.repeated, shape, axis)
        packed = (ids.sequence_lengths(value, marked.shape[shown]) for value in self._found.values())
        lengths = next(filter(None, packed), [0])
        lost, lost_total = along(tried.lost, shape, shown)
        repeated, repeated_total = along(tried.repeated, shape, shown)
        return {
            "count": count,
            "length": shape[shown],
            "axis": shown if len(shape) > 1 else None,
            "lengths": [*lengths[:-1], lengths[-1] + extra][:16],
            "recorded": not extra,
            "lost": lost,
            "lost_total": lost_total,
            "repeated": repeated,
            "repeated_total": repeated_total,
        }


def _same(a: Tally, b: Tally) -> bool:
    return [a.lost.tolist(), a.repeated.tolist()] == [b.lost.tolist(), b.repeated.tolist()]
