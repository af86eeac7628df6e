"""Judges calls whose inputs differ only in whole numbers that an object or closure holds, as a shard's size.

Those may rightly change the result, so this says nothing unless the base gives equal results.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from bot.diagnose.evidence import Entries, NotChecked, Rerun
from bot.diagnose.judges.differences import ChangedValue, changes, numbered
from bot.diagnose.judges.values import ValueDifference, compare
from bot.model import Level
from bot.probe.protocol import Call
from bot.rules.changed_code import WatchedFunction
from bot.run.results import Grid, Row, Run, RunResult, passing
from bot.run.topology import Topology


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangedWithSizes(ChangedValue):
    needs_sound_base = asks_base_first = True
    level_if_regression: Level = Level.WARNING

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        tests = [test for test in grid.defined if _is_left_open(grid.row(test))]
        for each in super().detect(_by_data(grid, tests), entries, counted):
            hint = "Sizes that it holds differ too. On the base commit the result is the same on both."
            yield replace(each, hints=(hint,))

    def may_come_from(self, changed: Sequence[WatchedFunction]) -> bool:
        return any(each.holds(self.trail) for each in changed)

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | NotChecked:
        return super().after(rerun, _by_data(first, [self.test]), _by_data(again, [self.test]))

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        return (each for each in evidence if any(each._verdicts(grid)))

    def was_looked_for(self, grid: Grid) -> bool:
        return [] in self._verdicts(grid)

    def _verdicts(self, grid: Grid) -> list[list[ValueDifference] | None]:
        row, (few, many) = _by_data(grid, [self.test]).row(self.test), self.on_base.topologies
        old, new = (dict(numbered(row[on].calls)) if on in row else {} for on in (few, many))
        own = (key for key in new if key in old and key[0] == self.name)
        return [compare(old[key], new[key], (few.devices, many.devices)) for key in own]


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


def _by_data(grid: Grid, tests: Collection[str]) -> Grid:
    """Gives these tests' results, with their calls' inputs told apart by the data alone."""

    def loosened(result: RunResult) -> RunResult:
        calls: Iterator[Call] = (
            replace(each, inputs=replace(each.inputs, digest=each.inputs.data)) for each in result.calls
        )
        return replace(result, calls=tuple(calls), joint_calls=())

    found, defined = Grid(), grid.defined
    for test in filter(defined.__contains__, tests):
        for on, result in grid.row(test).items():
            run = found.runs.setdefault(on, Run())
            run.defined[test], run.tests[test] = defined[test], loosened(result)
    return found
