"""Judges by values: a function's result changes with the topology while its inputs do not."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Self

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Entries, Evidence, NotChecked, Rerun
from bot.diagnose.judges.joint_values import joint_differences, joint_verdicts
from bot.diagnose.judges.values import ValueDifference, compare, largest_gap
from bot.model import Kind, Level, Location, on_devices
from bot.probe.protocol import Call, RankCall, Value
from bot.rules.expectation import expects_count
from bot.run.requests import Mode
from bot.run.results import Grid, Row, RunResult, entry_id, passing
from bot.run.topology import Topology, named

# Several devices round many sums differently, and the run that measures the noise moves each input only once.
NOISE_FACTOR = 10


@dataclass(frozen=True)
class Changed:
    call: Call | RankCall
    place: Location
    kind: Kind
    detail: str
    size: float = math.inf
    # How it differs, as the end of a sentence.
    how: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangedValue(Evidence):
    level_if_new: Level = Level.WARNING

    # As `ValueDifference.size`, on the topology where it is largest.
    size: float = math.inf
    # It was seen in ranks that we added.
    is_varied: bool = False
    # The recorded functions within which it was called.
    callers: tuple[str, ...] = ()

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            if not (passes := passing(row)):
                continue
            found: dict[str, dict[Topology, Changed]] = defaultdict(dict)
            baseline = _baseline(row)
            for topology in (each for each in row if each > baseline):
                for change in changes(row[baseline], row[topology], baseline, topology):
                    found[change.call.function].setdefault(topology, change)
            for function, differing in found.items():
                # A probe count is the less convincing example.
                example = min(differing, key=lambda each: (each not in counted, each))
                shown = differing[example]
                callers = (
                    [*_enclosing(shown.call, row[example].calls)] if isinstance(shown.call, Call) else []
                )
                yield cls(
                    entry=entries[entry_id(test)],
                    test=test,
                    defined=defined,
                    location=shown.place,
                    kind=shown.kind,
                    name=function,
                    detail=shown.detail,
                    size=max(each.size for each in differing.values()),
                    is_varied=isinstance(shown.call, RankCall) and row[example].has_varied_calls,
                    callers=tuple(call.function for call in callers),
                    failing=tuple(differing),
                    passing=tuple(each for each in passes if each not in differing),
                    baseline=baseline,
                    example=example,
                    trail=(*shown.call.ran, *(call.place for call in callers)),
                )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"a result changes on {named(failing)}"

    def is_expected(self, grid: Grid, head: Codebase) -> bool:
        """Whether the test, or its function in the ranks, works its expectation out from the count."""
        calls = (each.first for each in grid.row(self.test)[self.failing[0]].joint_calls)
        testers = {call.tester for call in calls if call.function == self.name and call.tester}
        return any(expects_count(head, place) for place in {self.defined, *testers})

    @property
    def confirmations(self) -> Sequence[Rerun]:
        noise = Rerun(self.on_base.mode, (self.baseline,), is_nudged=True)
        return [self.on_base, *[noise] * math.isfinite(self.size)]

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.recording(self.is_varied), (self.baseline, self.failing[0]))

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | NotChecked:
        if rerun != self.on_base:
            return self._unless_drift(
                first.row(self.test)[self.baseline], again.row(self.test).get(self.baseline)
            )
        old, new, (low, high) = first.row(self.test), again.row(self.test), rerun.topologies

        def differs(before: RunResult, after: RunResult, few: Topology, many: Topology) -> bool:
            return any(change.call.function == self.name for change in changes(before, after, few, many))

        if (
            {low, high} <= new.keys()
            and differs(new[low], new[high], low, high)
            and not any(differs(old[each], new[each], each, each) for each in (low, high))
        ):
            return self
        if not self.was_looked_for(again):
            why = f"`{self.name}` differs on {named(self.failing)}, but the rerun did not record it"
            return NotChecked(f"values in {self.test}", why, gap=True)
        why = f"`{self.name}` gives other values on each run, so they were not compared between counts"
        return NotChecked(f"values in {self.test}", why)

    def _unless_drift(self, plain: RunResult, nudged: RunResult | None) -> Self | NotChecked:
        calls = zip(_results(plain, self.name), _results(nudged, self.name) if nudged else (), strict=False)
        if NOISE_FACTOR * max(starmap(largest_gap, calls), default=0) < self.size:
            return self
        why = (
            f"`{self.name}` changes as much when its inputs move by one rounding step, so its values were "
            "not compared between counts"
        )
        return NotChecked(f"values in {self.test}", why)

    def was_looked_for(self, grid: Grid) -> bool:
        results = grid.row(self.test).values()
        joint = (call.first.function for each in results for call in each.joint_calls)
        return self.name in joint or any(
            call.function == self.name for each in results for call in each.calls
        )


def _baseline(row: Row) -> Topology:
    """Code that joins a group only if there are several ranks is not recorded on one."""
    passes = passing(row)
    return next((each for each in passes if row[each].calls or row[each].joint_calls), passes[0])


def _results(result: RunResult, function: str) -> list[Sequence[Value | None]]:
    joint = (call.results for call in result.joint_calls if call.first.function == function)
    return [*(call.outputs for call in result.calls if call.function == function), *joint]


def compared_functions(row: Row, only_equal: bool = False) -> set[Location]:
    """Gives the functions that ran within a call whose results could be compared between counts."""
    if not (passes := passing(row)):
        return set()
    few = _baseline(row)
    return {at for on in passes if on > few for at in compared_in(row[few], row[on], few, on, only_equal)}


def compared_in(
    before: RunResult, after: RunResult, few: Topology, many: Topology, only_equal: bool
) -> Iterator[Location]:
    counts, earlier = (few.devices, many.devices), dict(numbered(before.calls))
    # A lifted test's other calls are from its own run, which is as one rank at every count.
    own = numbered(() if after.has_varied_calls else after.calls)
    verdicts = [(call.ran, compare(earlier[key], call, counts)) for key, call in own if key in earlier]
    joint = joint_verdicts(before.joint_calls, after.joint_calls, few, many)
    verdicts += [((call.place, *call.ran), differing) for call, differing in joint]
    for ran, differing in verdicts:
        if differing is not None and not (only_equal and differing):
            yield from ran


def changes(before: RunResult, after: RunResult, few: Topology, many: Topology) -> Iterator[Changed]:
    counts, on_few, on_many = (few.devices, many.devices), named([few]), named([many])
    for call, found in joint_differences(before.joint_calls, after.joint_calls, few, many):
        detail = f"With the same weights and global batch as on {on_few}, on {on_many} the gradient"
        if not call.is_gradient:
            shared = f"the result of `{call.function}` that all ranks share"
            detail = f"With the same data as on {on_few}, {shared} on {on_many}"
        yield Changed(call, call.place, found.kind, f"{detail} {found.text}.", found.size, found.text)
    yield from _changes_in_one_process(before, after, counts)


def _changes_in_one_process(
    before: RunResult, after: RunResult, counts: tuple[int, int]
) -> Iterator[Changed]:
    earlier = dict(numbered(before.calls))
    verdicts: dict[int, list[ValueDifference] | None] = {}
    for key, call in numbered(after.calls):
        same = earlier.get(key)
        verdicts[id(call)] = compare(same, call, counts) if same else None
        if same and counts[0] != counts[1]:
            yield from _shared_keys(same, call, counts[1])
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
            yield Changed(
                call, call.place, found[0].kind, detail, max(each.size for each in found), found[0].text
            )


def _passes_on(caller: Call, verdict: list[ValueDifference] | None) -> bool:
    if verdict is None:
        return caller.in_test or not caller.outputs
    return bool(verdict)


def _shared_keys(before: Call, after: Call, count: int) -> Iterator[Changed]:
    """Finds one key on all devices where each draws its own share. For replicated values that is right."""
    earlier = {draw.place: draw for draw in before.shared}
    for draw in after.shared:
        old = earlier.get(draw.place)
        if old and (draw.size < old.size or draw.fits & old.fits):
            detail = (
                f"In `{after.function}` all {count} devices draw from the same random key, so every shard "
                f"gets the same {draw.size} numbers. Give each device its own key with `fold_in` or `split`."
            )
            yield Changed(after, draw.place, Kind.MISMATCH, detail)


def numbered(calls: Sequence[Call]) -> Iterator[tuple[tuple[str, int], Call]]:
    seen: Counter[str] = Counter()
    for call in calls:
        seen[call.function] += 1
        yield (call.function, seen[call.function]), call


def _enclosing(call: Call, calls: Sequence[Call]) -> Iterator[Call]:
    # Callers are listed before what they call; insisting on that also rules out a cycle.
    limit = len(calls)
    while call.parent is not None and 0 <= call.parent < limit:
        limit, call = call.parent, calls[call.parent]
        yield call
