"""Replays one recorded call at each count, at its own length and the next ones."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..protocol import BadSplit, Replay
from ..record.contents import attributes
from . import ids
from .arguments import ArgumentPath, is_patched, slots
from .rank_call import RankCaller
from .shuffles import Epoch, flat, own_shuffles
from .tally import ShareTally, along, axis_of, tally

MAX_CANDIDATES = 12
MAX_AXES = 3
# A length that is a multiple of this times the count divides in any usual scheme, zigzag included.
ROUND = 4


@dataclass(frozen=True)
class ArgumentRoles:
    """Which parts of the call are taken for the rank, the count and the data."""

    rank: ArgumentPath | None
    count: ArgumentPath | None
    marked: ids.MarkedArgument
    # The number of ranks at which it must be exact, to be judged at all.
    ranks: int


@dataclass(frozen=True)
class ExactSplit:
    """A call in which one member of the result was an exact share-out."""

    member: object
    # The axes that it may be split on.
    axes: list[int]
    # Which axis had to be lengthened for it, and by how much.
    lengthened: int
    extra: int


class ShardReplayer:
    def __init__(self, caller: RankCaller) -> None:
        self._caller = caller
        self._recording = recording = caller.recording
        self._found = dict(slots(recording.arguments))
        given = {*recording.ranks, *recording.counts}
        self._data = {path: value for path, value in self._found.items() if path not in given}
        self._pads = any(
            "pad" in name.lower()
            for name in (*recording.function.names, *recording.function.code.co_varnames)
        )

    def replay(self, counts: Sequence[int]) -> Replay | None:
        """Gives None if the function does not turn out to share out one of its arguments."""
        recorded = list(itertools.islice(self._candidates(), MAX_CANDIDATES))
        # What is right only for two ranks may already be wrong for the test's.
        for roles in (*recorded, *(replace(each, ranks=2) for each in recorded[:2] if each.ranks > 2)):
            if split := self._find_exact_split(roles):
                if self._follows_count(roles, split) and not self._shares_fractions(roles, split):
                    return self._judge(roles, split.member, split.axes, counts)
                break
        return next(filter(None, (self._judge_shuffles(roles, counts) for roles in recorded)), None)

    def _judge_shuffles(self, roles: ArgumentRoles, counts: Sequence[int]) -> Replay | None:
        marked = roles.marked
        if not (roles.rank or self._recording.asks_rank):
            return None
        extra, row = -marked.shape[0] % (ROUND * 4), math.prod(marked.shape[1:])
        length = marked.shape[0] + extra

        def rows(count: int) -> list[Epoch] | None:
            results = self._play(roles, count, 0, extra)
            found = (ids.positions(each, marked, length * row) // row for each in results or ())
            return [[list(dict.fromkeys(each.tolist()))] for each in found] or None

        alone = (rows(1) or [[]])[0]
        if len(flat(alone)) == length and (bad := [*own_shuffles(alone, rows, counts, not extra)]):
            return self._caller.replayed(marked.path, counts, self._caller.lines(lambda: rows(2)), bad)
        return None

    def _candidates(self) -> Iterator[ArgumentRoles]:
        recording = self._recording
        for marked in ids.candidates(self._data):
            for count, rank in itertools.product(recording.counts or [None], recording.ranks or [None]):
                given = self._found[count] if count else None
                yield ArgumentRoles(rank, count, marked, given if given and 2 <= given <= 64 else 2)

    def _find_exact_split(self, roles: ArgumentRoles) -> ExactSplit | None:
        """Finds the member of the result that is split exactly at a length that divides, and its axis."""
        count, shape = roles.ranks, roles.marked.shape
        axes = sorted(range(len(shape)), key=lambda axis: shape[axis] == 1)[:MAX_AXES]
        rounded = [(axis, extra) for axis in axes if (extra := -shape[axis] % (ROUND * count))]
        for axis, extra in [(0, 0), *rounded]:
            results = self._play(roles, count, axis, extra)
            for member in ids.parts(results[0]) if results else ():
                tried = self._tally(roles, results or [], member, count, axis, extra, strict=True)
                if not tried.is_whole:
                    continue
                if len(results or ()) == 1:
                    return ExactSplit(member, axes, axis, extra)
                if 0 < tried.first_share.size < math.prod(ids.longer(shape, axis, extra)):
                    split = axis_of(tried.first_share, ids.longer(shape, axis, extra))
                    return ExactSplit(member, [split], axis, extra)
        return None

    def _judge(self, roles: ArgumentRoles, member: object, axes: list[int], counts: Sequence[int]) -> Replay:
        bad: list[BadSplit] = []
        example = roles.ranks, axes[0], 0
        for count in counts:
            # One more is the nearest length that does not divide; `count` more gets past too weak a guard.
            for axis, extra in [(axes[0], 0), *itertools.product(axes, (1, count))]:
                tried = self._try(roles, member, count, axis, extra)
                again = tried and not tried.is_whole and self._try(roles, member, count, axis, extra)
                if (
                    tried
                    and again
                    and _same(tried, again)
                    and not self._keeps_the_rest(roles.marked, tried, axis, extra)
                    and not self._loses_alone(roles, member, tried, axis, extra)
                ):
                    example = example if bad else (count, axis, extra)
                    bad.append(self._describe(roles.marked, tried, count, axis, extra))
                    break
        tests = (self._drops_last_batch, self._trims_a_shuffle)
        if bad and any(is_meant(roles, member, axes[0], bad) for is_meant in tests):
            bad = [replace(each, may_be_meant=True) for each in bad]
        lines = self._caller.lines(lambda: self._play(roles, *example))
        return self._caller.replayed(roles.marked.path, counts, lines, bad)

    def _drops_last_batch(self, roles: ArgumentRoles, member: object, axis: int, bad: list[BadSplit]) -> bool:
        """Whether one rank does, and nothing is lost if all steps are full."""

        def loses_alone() -> bool:
            alone = self._try(roles, member, 1, axis, 0)
            return bool(alone and alone.lost.size and alone.first_share.size)

        length = roles.marked.shape[axis]
        if any(each.repeated for each in bad) or not (
            size := self._caller.dropped_batch(length, loses_alone)
        ):
            return False
        full = (self._try(roles, member, each.count, axis, -length % (size * each.count)) for each in bad)
        return all(each and each.is_whole for each in full)

    def _trims_a_shuffle(self, roles: ArgumentRoles, member: object, axis: int, bad: list[BadSplit]) -> bool:
        """Whether it takes the remainder off with `%`, from an order that is not the input's."""
        is_rest = all(not each.repeated and each.lost_total == each.length % each.count for each in bad)
        is_worked_out = is_rest and self._recording.function.minds_remainders and not self._pads
        alone = self._try(roles, member, 1, axis, 0) if is_worked_out else None
        order = alone.first_share.tolist() if alone and alone.is_whole else []
        return order not in (sorted(order), sorted(order, reverse=True))

    def _keeps_the_rest(self, marked: ids.MarkedArgument, tried: ShareTally, axis: int, extra: int) -> bool:
        """Whether the last call left just what no rank got in an argument or its attribute, for the next."""
        if marked.by_index or tried.repeated.size:
            return False
        size = math.prod(ids.longer(marked.shape, axis, extra))
        given = [each for name, each in self._caller.arguments.items() if (name,) != marked.path]
        held = itertools.chain(given, *(attributes(each).values() for each in given))
        kept = (sorted(ids.positions(each, marked, size).tolist()) for each in held)
        return tried.lost.size < size and tried.lost.tolist() in kept

    def _loses_alone(
        self, roles: ArgumentRoles, member: object, tried: ShareTally, axis: int, extra: int
    ) -> bool:
        """Whether one rank leaves out as much, as it does of an incomplete last batch."""
        alone = None if tried.repeated.size else self._try(roles, member, 1, axis, extra)
        return bool(alone and alone.lost.size == tried.lost.size)

    def _follows_count(self, roles: ArgumentRoles, split: ExactSplit) -> bool:
        """Whether the shares really follow the count, and were not whole by chance.

        A function that divides the length by the count is still whole at twice the length.
        """
        count = roles.ranks
        for axis in [split.lengthened] if split.extra else split.axes:
            extra = roles.marked.shape[axis] + 2 * split.extra
            few, many = (self._try(roles, split.member, n, axis, extra) for n in (count, 2 * count))
            if few and (not few.is_whole or not self._grows(roles, split, axis, extra)):
                return False
        if few and (roles.rank or self._recording.asks_rank):
            # It may refuse more ranks because its real count is another argument, which has stayed as it was.
            other = many or self._try(roles, split.member, 1, axis, extra)
            if other and few.first_share.size == other.first_share.size:
                return False
        stale = roles.count is not None and is_patched(self._recording.arguments, roles.count)
        return not stale or bool(many and many.is_whole)

    def _shares_fractions(self, roles: ArgumentRoles, split: ExactSplit) -> bool:
        """Whether each rank starts at its exact fraction, and takes all that it touches or equally many.

        Sizes that are rounded up by mistake look the same with a remainder of 1, so this leaves one of 3.
        """
        count, marked = 4, roles.marked
        extra = (3 - marked.shape[0]) % count + count
        length, results = marked.shape[0] + extra, self._play(roles, count, 0, extra) or ()
        shares = [
            ids.positions(ids.parts(each).get(split.member), marked, length).tolist() for each in results
        ]
        # They may be shares of a shuffle.
        order = {at: n for n, at in enumerate(dict.fromkeys(itertools.chain(*shares)))}
        shares = [[order[at] for at in share] for share in shares]
        ends = [rank * length / count for rank in range(count + 1)]
        touched = [[*range(math.floor(a), math.ceil(b))] for a, b in itertools.pairwise(ends)]
        equal = [[*range(each[0], each[0] + math.ceil(length / count))] for each in touched]
        return shares in (touched, equal)

    def _grows(self, roles: ArgumentRoles, split: ExactSplit, axis: int, extra: int) -> bool:
        """Indices into anything longer hold the marked argument's positions too, but do not grow with it."""
        if not roles.marked.by_index:
            return True
        plays = (self._play(roles, roles.ranks, axis, each) or () for each in (split.extra, extra))
        short, long = ([ids.parts(result).get(split.member) for result in each] for each in plays)
        return ids.distinct_indices(short) < ids.distinct_indices(long)

    def _try(
        self, roles: ArgumentRoles, member: object, count: int, axis: int, extra: int
    ) -> ShareTally | None:
        results = self._play(roles, count, axis, extra) or []
        is_refused = all(each is None for each in results)
        return None if is_refused else self._tally(roles, results, member, count, axis, extra)

    def _play(self, roles: ArgumentRoles, count: int, axis: int, extra: int) -> list[Any] | None:
        """Gives each rank's result, or one for all ranks. None if the function refuses, or warns."""
        recording = self._recording
        edits = ids.edits(self._data, roles.marked, axis, extra)
        # A stream may have no end, and then gives out nothing exactly once.
        steps = 4 * count * max(ids.longer(roles.marked.shape, axis, extra))
        results: list[Any] = []
        for rank in range(count if roles.rank or recording.asks_rank else 1):
            result = self._caller.call(edits, ([roles.rank], [roles.count]), rank, count, steps)
            if result is None:
                return None
            results += result
        return results

    def _tally(
        self,
        roles: ArgumentRoles,
        results: list[Any],
        member: object,
        count: int,
        axis: int,
        extra: int,
        strict: bool = False,
    ) -> ShareTally:
        shape = ids.longer(roles.marked.shape, axis, extra)
        size = math.prod(shape)
        shares = [ids.positions(ids.parts(result).get(member), roles.marked, size) for result in results]
        beside = not strict and member is not None and not roles.marked.by_index
        elsewhere = [ids.positions(result, roles.marked, size) for result in results] if beside else shares
        found = tally(shares, elsewhere, shape, count, self._pads, strict)
        # A sampler repeats samples, so that all ranks make as many steps.
        is_padded = self._recording.is_epoch and not strict and not found.lost.size
        return replace(found, repeated=found.repeated[:0]) if is_padded else found

    def _describe(
        self, marked: ids.MarkedArgument, tried: ShareTally, count: int, axis: int, extra: int
    ) -> BadSplit:
        shape = ids.longer(marked.shape, axis, extra)
        shown = axis if extra else axis_of(tried.lost if tried.lost.size else tried.repeated, shape, axis)
        packed = (ids.sequence_lengths(value, marked.shape[shown]) for value in self._found.values())
        lengths = next(filter(None, packed), [0])
        return BadSplit(
            count,
            shape[shown],
            *along(tried.lost, shape, shown),
            *along(tried.repeated, shape, shown),
            axis=shown if len(shape) > 1 else None,
            lengths=(*lengths[:-1], lengths[-1] + extra)[:16],
            recorded=not extra,
        )


def _same(a: ShareTally, b: ShareTally) -> bool:
    return [a.lost.tolist(), a.repeated.tolist()] == [b.lost.tolist(), b.repeated.tolist()]
