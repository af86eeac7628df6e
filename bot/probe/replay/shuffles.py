"""Recognises ranks that each take their share of a shuffle of their own.

Such shares add up at no length, and nor do those of ranks that each draw a sample on purpose. What tells
the two apart is that the rank also says which part of the order is taken.
"""

from collections.abc import Callable, Iterator, Sequence

from ..protocol import BadSplit
from .tally import SHOWN_POSITIONS

# Fewer items are too often in one of the orders below by chance.
MIN_LENGTH = 8

# Gives each rank's positions at a count, in order, or None if the function refuses.
Play = Callable[[int], list[list[int]] | None]


def own_shuffles(alone: list[int], play: Play, counts: Sequence[int], recorded: bool) -> Iterator[BadSplit]:
    """`alone` is what one rank gets: each position once."""
    length = len(alone)
    if length < MIN_LENGTH or alone == sorted(alone) or not _takes_a_part(alone, play):
        return
    for count in counts:
        shares = play(count) or []
        held = [position for share in shares for position in set(share)]
        lost = sorted(set(range(length)) - set(held))
        # An unseeded shuffle differs between our calls, but real ranks may have seeded it alike.
        if lost and len(set(held)) < len(held) and shares == play(count):
            shown = tuple(lost[:SHOWN_POSITIONS])
            yield BadSplit(count, length, shown, len(lost), recorded=recorded, is_shuffled=True)


def _takes_a_part(alone: list[int], play: Play) -> bool:
    halves, half = play(2) or [], len(alone) // 2
    if len(halves) != 2 or set(halves[0]) == set(halves[1]):
        return False
    if halves[0][:half] == alone[::2][:half]:
        return True
    # A sample is the start of its order too. In blocks, rank 1 of 4 comes before rank 1 of 2.
    quarters = play(4) if halves[0][:half] == alone[:half] else None
    return bool(quarters and quarters[1] and quarters[1][0] not in halves[1])
