"""Finds results, such as weights or an optimizer's state, that one commit shards and another replicates."""

import math
from collections.abc import Iterator, Sequence

from bot.diagnose.judges.differences import numbered
from bot.probe.protocol import Call, Value

# A single array is often gathered on purpose, for the host to read.
MIN_ARRAYS = 2
MIN_GROWTH = 2


def most_replicated(calls: Sequence[Call]) -> int:
    """Gives the most elements that a call returns whole on each of several devices."""
    whole = ([each for each in call.outputs if each.shards == 1 and each.shape] for call in calls)
    return max((sum(map(_size, own)) for own in whole if len(own) >= MIN_ARRAYS), default=0)


def newly_replicated(before: Sequence[Call], after: Sequence[Call]) -> Iterator[tuple[Call, str]]:
    """Gives each such call, and what is to be said of its result."""
    earlier = dict(numbered(before))
    for key, call in numbered(after):
        olds = earlier[key].outputs if key in earlier else ()
        if [each.shape for each in olds] != [each.shape for each in call.outputs]:
            continue
        pairs = [(old, new) for old, new in zip(olds, call.outputs, strict=True) if old.shards and new.shards]
        whole = [new for old, new in pairs if old.shards > new.shards == 1]
        if len(whole) < MIN_ARRAYS:
            continue
        then, now = (sum(_size(each) / each.shards for each in side) for side in zip(*pairs, strict=True))
        if now >= MIN_GROWTH * then:
            largest = max(whole, key=_size).label
            arrays = f"{len(whole)} of its arrays, such as `{largest}`, are no longer sharded"
            yield call, f"takes {now / then:.2g} times the memory on each device: {arrays}"


def _size(value: Value) -> int:
    return math.prod(value.shape)
