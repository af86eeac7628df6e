"""Whether a call that all ranks made together gave the same result in a world of another size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bot.diagnose.values import MIN_TOLERANCE, Difference, cut, difference, unless_wandering
from bot.probe.names import is_bookkeeping
from bot.run.observed import Call, Held, Joint, Value

Key = tuple[int, str, int]


def joint_differences(
    before: Sequence[Call], after: Sequence[Call], counts: tuple[int, int] = (1, 1)
) -> Iterator[tuple[Call, Difference]]:
    """The innermost calls whose difference their callers pass on."""
    earlier, calls = dict(_keyed(before)), dict(_keyed(after))
    verdicts = {
        key: _compare(earlier[key], call, counts) if key in earlier else None for key, call in calls.items()
    }

    def callers(key: Key) -> list[Key]:
        joint = calls[key].joint
        return [outer for each in (joint.within if joint else ()) if (outer := (key[0], *each)) in calls]

    def is_passed_on(key: Key) -> bool:
        # The optimizer gets a gradient whatever the callers return.
        joint = calls[key].joint
        return bool(joint and joint.is_gradient) or all(verdicts[outer] for outer in callers(key))

    differing = [key for key, verdict in verdicts.items() if verdict and is_passed_on(key)]
    followers = {outer for key in differing for outer in callers(key)}
    for key in differing:
        if key not in followers and (found := verdicts[key]):
            yield calls[key], found[0]


def _keyed(calls: Sequence[Call]) -> Iterator[tuple[Key, Call]]:
    return (((call.joint.world, call.function, call.joint.number), call) for call in calls if call.joint)


def _compare(before: Call, after: Call, counts: tuple[int, int]) -> list[Difference] | None:
    old, new = before.joint, after.joint
    assert old and new
    # A sum of what all ranks gave alike grows with their number, as it should.
    if before.inputs is None or before.inputs != after.inputs or not new.combines:
        return None
    if not _same_inputs(old, new) or len(old.results) != len(new.results):
        return None
    sizes, epsilon = (old.size, new.size), max(before.epsilon, after.epsilon)
    # Worlds of one size differ by which process became which rank, unless the devices scale the result.
    is_fixed = old.size == new.size and counts[0] != counts[1]
    sizes = counts if is_fixed else sizes
    found: list[Difference] = []
    floats = 0
    for n, (a, b) in enumerate(zip(old.results, new.results, strict=True)):
        if not a or not b or (not new.is_gradient and _describes_the_run(a, b, after.function, sizes)):
            continue
        floats += not a.exact
        if a.shape != b.shape:
            found += filter(None, [cut(a, b, after, new.size)])
        elif differs := difference(a, b, epsilon, before.norm, sizes):
            # Gathered rows come in the order of the ranks.
            x, y = old.ordered[n], new.ordered[n]
            if not (x and y) or difference(x, y, epsilon, before.norm, sizes):
                part = f"has a `{a.label}` that " if a.label and len(new.results) > 1 else ""
                named = f"of `{a.label}` " if new.is_gradient else part
                found.append(replace(differs, text=named + differs.text))
    found = [each for each in found if each.proportional or not is_fixed]
    return unless_wandering(found, floats, after.adaptive)


def _same_inputs(old: Joint, new: Joint) -> bool:
    if len(old.inputs) != len(new.inputs) or not all(map(_is_same, old.inputs, new.inputs)):
        return False
    if new.trains or old.trains:
        return bool(new.fed_size) and _is_same(old.fed, new.fed)
    # Padding adds a few samples. Where each rank adds as many as one had, it has made its own.
    grows = new.size > old.size and new.fed_size * old.size == old.fed_size * new.size > 0
    return not grows or _is_same(old.fed, new.fed)


def _is_same(a: Held, b: Held) -> bool:
    return a.together == b.together or (a.whole is not None and a.whole == b.whole)


def _describes_the_run(a: Value, b: Value, function: str, sizes: tuple[int, int]) -> bool:
    if is_bookkeeping(a.label if a.label.strip("0123456789.") else function):
        return True
    if len(a.sample) != 1 or len(b.sample) != 1 or sizes[0] == sizes[1]:
        return False
    # A whole number that is one rank's share of something, or one for each rank.
    (old,), (new,) = a.sample, b.sample
    share = old * sizes[0] / sizes[1]
    is_share = math.isclose(new, share, rel_tol=MIN_TOLERANCE) or (new.is_integer() and abs(new - share) <= 1)
    return (old * sizes[0]).is_integer() and (is_share or new * sizes[0] == old * sizes[1])
