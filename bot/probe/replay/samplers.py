"""Replays a sampler over a collection that cannot be given ids or another length.

One rank's epoch must hold every item once. The items are then looked for in the epochs of several ranks.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import CodeType
from typing import Any

from .. import arrays, names
from ..protocol import BadSplit, Replay
from .arguments import MAX_ELEMENTS, ArgumentPath, Composite, build, is_collection
from .lockdown import Blocked
from .rank_call import RankCaller, Roles
from .shuffles import Epoch, flat, own_shuffles
from .tally import SHOWN_POSITIONS

MAX_COLLECTIONS = 3
MAX_NESTING = 3
MAX_ROLES = 4


@dataclass(frozen=True)
class _Collection:
    path: ArgumentPath
    # Its copy among the arguments. Each rank gets one of its own, where it can be built again.
    plan: Any
    length: int
    by_index: bool
    roles: Roles


class SamplerReplayer:
    def __init__(self, caller: RankCaller) -> None:
        self._caller, self._recording = caller, caller.recording

    def replay(self, counts: Sequence[int]) -> Replay | None:
        recording = self._recording
        if not recording.is_epoch or not (recording.ranks or recording.asks_rank):
            return None
        for source in self._sources():
            alone = (self._epochs(source, 1) or [[]])[0]
            if sorted(flat(alone)) != list(range(source.length)):
                continue
            if judged := self._judge_shuffles(source, alone, counts) or self._judge(source, alone, counts):
                return judged
        return None

    def _judge_shuffles(self, source: _Collection, alone: Epoch, counts: Sequence[int]) -> Replay | None:
        if bad := [*own_shuffles(alone, partial(self._epochs, source), counts, recorded=True)]:
            lines = self._caller.lines(lambda: self._epochs(source, 2, 1), _knows_ranks)
            return self._caller.replayed(source.path, counts, lines, bad)
        return None

    def _sources(self) -> Iterator[_Collection]:
        recording = self._recording
        roles = [*itertools.product(_by_name(recording.ranks), _by_name(recording.counts))][:MAX_ROLES]
        for path, plan in itertools.islice(_collections(recording.arguments), MAX_COLLECTIONS):
            try:
                length = len(build(plan, {}))
            except Exception:  # a stream may have no length
                continue
            if 1 < length <= MAX_ELEMENTS:
                yield from (
                    _Collection(path, plan, length, *way) for way in itertools.product((True, False), roles)
                )

    def _judge(self, source: _Collection, alone: Epoch, counts: Sequence[int]) -> Replay | None:
        """Gives None if the ranks were not seen to share the items out."""
        bad: list[BadSplit] = []
        # With fewer steps than ranks, the test's data says little.
        losses = {count: self._lost(source, count) for count in counts if count <= len(alone)}
        failing = {count: lost for count, lost in losses.items() if lost}
        for count, lost in failing.items():
            # More than a last round of steps is no remainder: it may sample, or split by another count.
            if len(lost) >= count * max(map(len, alone)):
                return None
            if not bad and lost != self._lost(source, count):
                return None
            bad.append(BadSplit(count, source.length, tuple(lost[:SHOWN_POSITIONS]), len(lost)))
        if all(lost is None for lost in losses.values()):
            return None
        if bad and (size := self._caller.dropped_batch(source.length, lambda: bool(self._lost(source, 1)))):
            bad = [replace(at, may_be_meant=at.lost_total <= at.length % (size * at.count)) for at in bad]
        # Only one length was tried, which clears no line of a rule's suspicion.
        lines = (
            self._caller.lines(lambda: self._epochs(source, min(failing), 1), _knows_ranks) if failing else ()
        )
        return self._caller.replayed(source.path, counts, lines, bad)

    def _lost(self, source: _Collection, count: int) -> list[int] | None:
        shares = [set(flat(epoch)) for epoch in self._epochs(source, count) or ()]
        given = set().union(*shares)
        # Ranks that overlap pad, or each draw a sample.
        if not given or sum(map(len, shares)) > len(given):
            return None
        return sorted(set(range(source.length)) - given)

    def _epochs(self, source: _Collection, count: int, ranks: int | None = None) -> list[Epoch] | None:
        """Gives each rank's epoch, or None if the sampler refuses, warns or has no end."""
        epochs = []
        for rank in range(ranks or count):
            collection = build(source.plan, {})
            steps = self._caller.call({source.path: collection}, source.roles, rank, count, 2 * source.length)
            if not steps or not isinstance(steps[0], list):
                return None
            epochs.append(_indices(steps[0]) if source.by_index else _items(steps[0], collection))
        return epochs


def _by_name(paths: Sequence[ArgumentPath]) -> list[list[ArgumentPath]]:
    """Groups paths by their last name, as a sampler that joins others has a `rank` in each of them."""
    groups: dict[object, list[ArgumentPath]] = {}
    for path in paths:
        groups.setdefault(path[-1], []).append(path)
    return list(groups.values()) or [[]]


def _collections(value: Any, path: ArgumentPath = ()) -> Iterator[tuple[ArgumentPath, Any]]:
    """Yields the outermost collections among the arguments, and those that the sampler was made with."""
    if len(path) > 1 and is_collection(value):
        yield path, value
    if isinstance(value, Composite) and not (len(path) > 1 and value.is_collection):
        for key, part in value.parts.items():
            yield from _collections(part, (*path, key))


def _knows_ranks(code: CodeType) -> bool:
    """Whether it names a rank or a count. An epoch runs much else, such as bucketing, that divides too."""
    return any(names.is_count(name) or names.is_rank(name) for name in (*code.co_names, *code.co_varnames))


def _indices(steps: list[Any]) -> Epoch:
    plain = [step.tolist() if arrays.framework(step) else step for step in steps]
    batches = [step if isinstance(step, (list, tuple, range)) else [step] for step in plain]
    return [[each for each in batch if type(each) is int] for batch in batches]


def _items(steps: list[Any], collection: Any) -> Epoch:
    try:
        # Held, so that no id is used twice.
        items = list(itertools.islice(collection, len(collection)))
        positions = {_key(item): position for position, item in enumerate(items)}
        return [list(_among(step, positions, MAX_NESTING)) for step in steps]
    except Exception as error:
        Blocked.raise_if_cause_of(error)
        return []


def _among(value: Any, positions: Mapping[object, int], depth: int) -> Iterator[int]:
    if (key := _key(value)) in positions:
        yield positions[key]
    elif depth and (isinstance(value, (list, tuple, dict)) or is_collection(value)):
        for member in itertools.islice(value.values() if isinstance(value, dict) else value, len(value)):
            yield from _among(member, positions, depth - 1)


def _key(item: Any) -> object:
    return (item,) if type(item) in (int, str) else id(item)
