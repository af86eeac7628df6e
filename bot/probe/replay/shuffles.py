"""Recognises ranks that each take their share of a shuffle of their own.

Such shares add up at no length, and nor do those of ranks that each draw a sample on purpose. What tells
the two apart is that the rank also says which part of the order is taken.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from ..protocol import BadSplit
from .tally import SHOWN_POSITIONS

# Fewer items, or batches, are too often in one of the orders below by chance.
MIN_LENGTH, MIN_STEPS = 8, 4

# For each step, the positions in the collection that it yielded.
Epoch = list[list[int]]
# Gives each rank's epoch at a count, or None if the function refuses.
Play = Callable[[int], list[Epoch] | None]


def flat(epoch: Epoch) -> list[int]:
    return [position for step in epoch for position in step]


def own_shuffles(alone: Epoch, play: Play, counts: Sequence[int], recorded: bool) -> Iterator[BadSplit]:
    """`alone` is what one rank gets: each position once."""
    order, first_play = flat(alone), cache(play)
    if len(order) < MIN_LENGTH or order == sorted(order):
        return
    # The ranks share out either the items or whole batches.
    views = [flat, _first_of_each] if len(alone) >= MIN_STEPS else [flat]
    if not any(_takes_a_part(alone, first_play, view) for view in views):
        return
    for count in counts:
        epochs = first_play(count) or []
        held = [position for each in epochs for position in set(flat(each))]
        lost = sorted(set(order) - set(held))
        # An unseeded shuffle differs between our calls, but real ranks may have seeded it alike.
        if lost and len(set(held)) < len(held) and epochs == play(count):
            shown = tuple(lost[:SHOWN_POSITIONS])
            yield BadSplit(count, len(order), shown, len(lost), recorded=recorded, is_shuffled=True)


def _first_of_each(epoch: Epoch) -> list[int]:
    return [step[0] for step in epoch if step]


def _takes_a_part(alone: Epoch, play: Play, view: Callable[[Epoch], list[int]]) -> bool:
    order, halves = view(alone), [*map(view, play(2) or ())]
    if len(halves) != 2 or set(halves[0]) == set(halves[1]):
        return False
    half = len(order) // 2
    if halves[0][:half] == order[::2][:half]:
        return True
    # A sample is the start of its order too. In blocks, rank 1 of 4 comes before rank 1 of 2.
    quarters = [*map(view, play(4) or ())] if halves[0][:half] == order[:half] else None
    return bool(quarters and quarters[1] and quarters[1][0] not in halves[1])
