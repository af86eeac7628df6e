"""Compares a call that all ranks made together with the same call in a world of another size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bot.diagnose.judges.values import (
    MIN_TOLERANCE,
    ValueDifference,
    cut,
    difference,
    part_named,
    shared_places,
    unless_noise,
)
from bot.probe.names import is_bookkeeping
from bot.probe.protocol import RankCall, Value
from bot.run.joint_calls import JointCall, JointInput
from bot.run.topology import Topology

_Key = tuple[int, str, int]


def joint_differences(
    before: Sequence[JointCall], after: Sequence[JointCall], few: Topology, many: Topology
) -> Iterator[tuple[RankCall, ValueDifference]]:
    """Gives the innermost calls whose difference their callers pass on."""
    earlier, calls = _by_key(before), _by_key(after)
    verdicts = {key: _compare(earlier[key], calls[key], few, many) for key in calls if key in earlier}

    def callers(call: JointCall) -> list[_Key]:
        return [key for outer in call.first.within if (key := (call.world, *outer)) in calls]

    # The optimizer gets a gradient whatever the callers return.
    differing = {
        key: found[0]
        for key, found in verdicts.items()
        if found and (calls[key].first.is_gradient or all(map(verdicts.get, callers(calls[key]))))
    }
    outer_ones = {outer for key in differing for outer in callers(calls[key])}
    return ((calls[key].first, found) for key, found in differing.items() if key not in outer_ones)


def joint_verdicts(
    before: Sequence[JointCall], after: Sequence[JointCall], few: Topology, many: Topology
) -> Iterator[tuple[RankCall, list[ValueDifference] | None]]:
    """Gives each call that both have with its differences, or with None if it cannot be compared."""
    earlier, calls = _by_key(before), _by_key(after)
    return (
        (call.first, _compare(earlier[key], call, few, many)) for key, call in calls.items() if key in earlier
    )


def _by_key(calls: Sequence[JointCall]) -> dict[_Key, JointCall]:
    return {(call.world, call.first.function, call.first.number): call for call in calls}


def _compare(old: JointCall, new: JointCall, few: Topology, many: Topology) -> list[ValueDifference] | None:
    # A sum of what all ranks gave alike grows with their number, as it should.
    may_grow = not new.combines and few != many
    if old.first.settings is None or old.first.settings != new.first.settings or may_grow:
        return None
    if not _same_inputs(old, new):
        return None
    places = [(at, at) for at in range(len(new.results))]
    if len(old.results) != len(new.results):
        places = shared_places(old.results, new.results) if few == many else []
    counts = few.devices, many.devices
    sizes, epsilon = (old.size, new.size), max(old.first.epsilon, new.first.epsilon)
    # Worlds of one size differ by which process became which rank, unless the devices scale the result.
    is_fixed = old.size == new.size and counts[0] != counts[1]
    sizes = counts if is_fixed else sizes
    found: list[ValueDifference] = []
    floats, is_compared = 0, False
    for m, n in places:
        a, b = old.results[m], new.results[n]
        if (
            not a
            or not b
            or (not new.first.is_gradient and _describes_the_run(a, b, new.first.function, sizes))
        ):
            continue
        floats += not a.exact
        is_compared |= a.shape == b.shape
        if a.shape != b.shape:
            found += filter(None, [cut(a, b, new.shapes, new.size)])
        elif differs := difference(a, b, epsilon, old.first.norm, sizes):
            # Gathered rows come in the order of the ranks.
            x, y = old.ordered[m], new.ordered[n]
            if not (x and y) or difference(x, y, epsilon, old.first.norm, sizes):
                part = part_named(a) * (len(new.results) > 1)
                named = f"of `{a.label}` " if new.first.is_gradient and a.label else part
                found.append(replace(differs, text=named + differs.text))
    found = [each for each in found if each.proportional or not is_fixed]
    return unless_noise(found, floats, new.first.adaptive) if found or is_compared else None


def _same_inputs(old: JointCall, new: JointCall) -> bool:
    if len(old.inputs) != len(new.inputs) or not all(map(_is_same, old.inputs, new.inputs)):
        return False
    if any(each.first.trains or each.first.has_quota for each in (old, new)):
        return bool(new.fed_size) and _is_same(old.fed, new.fed)
    # Padding adds a few samples. Where each rank adds as many as one had, it has made its own.
    grows = new.size > old.size and new.fed_size * old.size == old.fed_size * new.size > 0
    return not grows or _is_same(old.fed, new.fed)


def _is_same(a: JointInput, b: JointInput) -> bool:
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
