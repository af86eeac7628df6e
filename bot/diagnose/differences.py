"""Functions whose result changes with the count while their inputs do not."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bot.diagnose.joint_values import joint_differences
from bot.diagnose.symptom import Sign, Symptom
from bot.diagnose.values import Difference, compare
from bot.model import Kind, Location, Status, on_devices
from bot.run.observed import Call
from bot.run.results import Grid, Result, Row


@dataclass(frozen=True)
class Change:
    call: Call
    place: Location
    kind: Kind
    detail: str


def differences(grid: Grid, counts: Sequence[int] = ()) -> Iterator[Symptom]:
    """The example is taken at one of `counts`, rather than at a probe count, where it can be."""
    for test in grid.defined:
        yield from _differences(test, grid.row(test), counts)


def _differences(test: str, row: Row, counts: Sequence[int]) -> Iterator[Symptom]:
    passing = [count for count, result in row.items() if result.status is Status.PASSED]
    if not passing:
        return
    baseline = passing[0]
    found: dict[str, dict[int, Change]] = defaultdict(dict)
    for count in (count for count in row if count > baseline):
        for change in changes(row[baseline], row[count], (baseline, count)):
            found[change.call.function].setdefault(count, change)
    for function, by_count in found.items():
        example = min(by_count, key=lambda count: (count not in counts, count))
        first = by_count[example]
        yield Symptom(
            sign=Sign.DIFFERENCE,
            kind=first.kind,
            test=test,
            location=first.place,
            name=function,
            detail=first.detail,
            failing=tuple(by_count),
            passing=tuple(count for count in passing if count not in by_count),
            baseline=baseline,
            example=example,
            trail=(
                *first.call.ran,
                *(call.place for call in _enclosing(first.call, row[example].calls)),
            ),
        )


def changes(before: Result, after: Result, counts: tuple[int, int]) -> Iterator[Change]:
    for call, found in joint_differences(before.calls, after.calls, counts):
        yield _of_ranks(call, found, counts)
    yield from _changes_in_one_process(before, after, counts)


def _of_ranks(call: Call, found: Difference, counts: tuple[int, int]) -> Change:
    few, many = on_devices(counts[:1]), on_devices(counts[1:])
    if call.joint and call.joint.is_gradient:
        detail = f"With the same weights and global batch as on {few}, on {many} the gradient {found.text}."
    else:
        detail = (
            f"With the same data as on {few}, the result of `{call.function}` that all ranks share "
            f"on {many} {found.text}."
        )
    return Change(call, call.place, Kind.DROPPED_TOKENS if found.cut_off else Kind.MISMATCH, detail)


def _changes_in_one_process(before: Result, after: Result, counts: tuple[int, int]) -> Iterator[Change]:
    earlier = dict(_numbered(before.calls))
    verdicts: dict[int, list[Difference] | None] = {}
    for key, call in _numbered(after.calls):
        twin = earlier.get(key)
        verdicts[id(call)] = compare(twin, call, counts) if twin else None
        if twin and counts[0] != counts[1]:
            yield from _shared_keys(twin, call, counts[1])
    # A partial result may depend on the count. It matters only if its callers pass the difference on.
    differing = [
        call
        for call in after.calls
        if verdicts.get(id(call))
        and all(_passes_on(outer, verdicts[id(outer)]) for outer in _enclosing(call, after.calls))
    ]
    followers = {id(outer) for call in differing for outer in _enclosing(call, after.calls)}
    for call in differing:
        if id(call) not in followers and (found := verdicts[id(call)]):
            detail = (
                f"With the same inputs as on {on_devices(counts[:1])}, the result of `{call.function}` "
                f"on {on_devices(counts[1:])} {found[0].text}."
            )
            yield Change(call, call.place, Kind.DROPPED_TOKENS if found[0].cut_off else Kind.MISMATCH, detail)


def _passes_on(caller: Call, verdict: list[Difference] | None) -> bool:
    if verdict is None:
        return caller.in_test or not caller.outputs
    return bool(verdict)


def _shared_keys(before: Call, after: Call, count: int) -> Iterator[Change]:
    """One key on all devices is right for replicated values, and wrong where each device draws its share."""
    earlier = {draw.place: draw for draw in before.shared}
    for draw in after.shared:
        old = earlier.get(draw.place)
        if old and (draw.size < old.size or draw.fits & old.fits):
            detail = (
                f"In `{after.function}` all {count} devices draw from the same random key, so every shard "
                f"gets the same {draw.size} numbers. Give each device its own key with `fold_in` or `split`."
            )
            yield Change(after, draw.place, Kind.MISMATCH, detail)


def _numbered(calls: Sequence[Call]) -> Iterator[tuple[tuple[str, int], Call]]:
    seen: Counter[str] = Counter()
    for call in (call for call in calls if not call.joint):
        seen[call.function] += 1
        yield (call.function, seen[call.function]), call


def _enclosing(call: Call, calls: Sequence[Call]) -> Iterator[Call]:
    # Callers are listed before what they call; insisting on that also rules out a cycle.
    limit = len(calls)
    while call.parent is not None and 0 <= call.parent < limit:
        limit, call = call.parent, calls[call.parent]
        yield call
