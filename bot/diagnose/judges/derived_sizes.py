"""Judges calls whose inputs follow the count: a shard's size that an object holds, or padded weights.

Those may rightly change the result, so this says nothing unless the base gives equal results.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from bot.diagnose.evidence import Entries, NotChecked, Rerun
from bot.diagnose.judges.differences import ChangedValue, changes, numbered
from bot.diagnose.judges.values import ValueDifference, compare
from bot.model import Level
from bot.probe.protocol import CallInputs
from bot.rules.changed_code import WatchedFunction
from bot.run.results import Grid, Row, Run, RunResult, passing
from bot.run.topology import Topology


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangedWithSizes(ChangedValue):
    needs_sound_base = asks_base_first = True
    level_if_regression: Level = Level.WARNING
    _hint: ClassVar[str] = (
        "Sizes that it holds differ too. On the base commit the result is the same on both."
    )

    @classmethod
    def _digest(cls, inputs: CallInputs) -> str | None:
        """Gives what must be equal for two calls to be compared."""
        return inputs.data

    @classmethod
    def _is_due(cls, row: Row) -> bool:
        return _is_left_open(row)

    @classmethod
    def _loosened(cls, result: RunResult) -> RunResult:
        calls = (
            replace(each, inputs=replace(each.inputs, digest=cls._digest(each.inputs)))
            for each in result.calls
        )
        return replace(result, calls=tuple(calls), joint_calls=())

    @classmethod
    def _by_data(cls, grid: Grid, tests: Collection[str]) -> Grid:
        found, defined = Grid(), grid.defined
        for test in filter(defined.__contains__, tests):
            for on, result in grid.row(test).items():
                run = found.runs.setdefault(on, Run())
                run.defined[test], run.tests[test] = defined[test], cls._loosened(result)
        return found

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        tests = [test for test in grid.defined if cls._is_due(grid.row(test))]
        for each in super().detect(cls._by_data(grid, tests), entries, counted):
            yield replace(each, hints=(cls._hint,))

    def may_come_from(self, changed: Sequence[WatchedFunction]) -> bool:
        return any(each.holds(self.trail) for each in changed)

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | NotChecked:
        return super().after(rerun, self._by_data(first, [self.test]), self._by_data(again, [self.test]))

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        return (each for each in evidence if any(each._verdicts(grid)))

    def was_looked_for(self, grid: Grid) -> bool:
        return [] in self._verdicts(grid)

    def _verdicts(self, grid: Grid) -> list[list[ValueDifference] | None]:
        row, (few, many) = self._by_data(grid, [self.test]).row(self.test), self.on_base.topologies
        old, new = (dict(numbered(row[on].calls)) if on in row else {} for on in (few, many))
        own = (key for key in new if key in old and key[0] == self.name)
        return [compare(old[key], new[key], (few.devices, many.devices)) for key in own]


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangedWithLayout(ChangedWithSizes):
    """Asking the base about every batch that grows would be dear, so it needs a run of the base already."""

    _hint = "Its inputs or draws may differ there too. On the base commit the result is the same on both."

    @classmethod
    def _digest(cls, inputs: CallInputs) -> str | None:
        return inputs.data and "any arrays"

    @classmethod
    def _loosened(cls, result: RunResult) -> RunResult:
        """Each device may draw for itself and yet give one device's result, as with a key for each row."""
        calls = tuple(replace(each, hidden="") for each in result.calls)
        return super()._loosened(replace(result, calls=calls))

    @classmethod
    def _is_due(cls, row: Row) -> bool:
        on_base = {on: cls._loosened(each.on_base) for on, each in row.items() if each.on_base}
        if len(on_base) < 2:
            return False
        few, many = min(on_base), max(on_base)
        new = changes(cls._loosened(row[few]), cls._loosened(row[many]), few, many)
        old = {each.call.function for each in changes(on_base[few], on_base[many], few, many)}
        return any(each.call.function not in old for each in new) and not any(
            changes(row[few], row[many], few, many)
        )

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for each in super().detect(grid, entries, counted):
            row = grid.row(each.test)
            new = [result for result in row.values() if result.on_base]
            old = [result.on_base for result in row.values() if result.on_base]
            # A change that brings in such draws, as of dropout, rightly makes the result follow the count.
            if _draws_by_count(old, each.name) or not _draws_by_count(new, each.name):
                detail = each.detail.replace("With the same inputs as on", "Beside that on", 1)
                yield replace(each, detail=detail)


def _draws_by_count(results: Sequence[RunResult], function: str) -> bool:
    return len({tuple(c.hidden for c in each.calls if c.function == function) for each in results}) > 1


def _is_left_open(row: Row) -> bool:
    """Whether some call has the same data and other sizes, and no call shows a difference by itself."""
    first, *others = passing(row) or (None,)
    if not first:
        return False
    old = dict(numbered(row[first].calls))
    pairs = (
        (old[key].inputs, call.inputs) for on in others for key, call in numbered(row[on].calls) if key in old
    )
    return any(a.data and a.data == b.data and a.digest != b.digest for a, b in pairs) and not any(
        any(changes(row[first], row[on], first, on)) for on in others
    )
