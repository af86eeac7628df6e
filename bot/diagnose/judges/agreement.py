"""Judges by the ranks' agreement: a result that they all shared on the base commit is now each one's own.

Many results rightly differ by rank, so this says nothing without the base.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from bot.diagnose.evidence import Entries, Evidence, Rerun
from bot.model import Kind, Level
from bot.probe.protocol import RankCall
from bot.rules.changed_code import WatchedFunction
from bot.rules.dependence import Need
from bot.run.requests import Mode
from bot.run.results import Grid, RunResult, entry_id, passing
from bot.run.topology import Topology, named

# Which of a function's calls, which of its results, and the size of that.
_Result = tuple[int, int, int, tuple[int, ...]]


@dataclass(frozen=True, eq=False, kw_only=True)
class UnsharedResult(Evidence):
    needs_sound_base = True
    level_if_regression: Level = Level.WARNING

    results: frozenset[_Result]
    is_varied: bool

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            found: dict[str, dict[Topology, list[tuple[RankCall, _Result]]]] = defaultdict(dict)
            for on in passing(row):
                for call, result in _results(row[on], are_shared=False):
                    found[call.function].setdefault(on, []).append((call, result))
            for function, own in found.items():
                example = min(own)
                call = own[example][0][0]
                yield cls(
                    entry=entries[entry_id(test)],
                    test=test,
                    defined=defined,
                    location=call.place,
                    kind=Kind.MISMATCH,
                    name=function,
                    detail=(
                        f"On {named([example])} the ranks get different results from `{function}`. On the "
                        "base commit they all get the same. That is a fault if more than one of them uses it."
                    ),
                    failing=tuple(own),
                    passing=tuple(on for on in passing(row) if on < example),
                    baseline=example,
                    example=example,
                    trail=(call.place, *call.ran),
                    results=frozenset(result for _, result in own[example]),
                    is_varied=row[example].has_varied_calls,
                )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"the ranks no longer agree on a result on {named(failing)}"

    def may_come_from(self, changed: Sequence[WatchedFunction]) -> bool:
        edited = (each for each in changed if each.need is Need.RANKS and not each.is_new)
        return any(each.holds([self.location]) for each in edited)

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.recording(self.is_varied), (self.example,))

    def _has(self, grid: Grid, are_shared: bool) -> bool:
        result = grid.row(self.test).get(self.example)
        found = _results(result, are_shared) if result else ()
        return any(call.function == self.name and each in self.results for call, each in found)

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        """Beside a result that was shared there may be others that never were."""
        return (each for each in evidence if each._has(grid, False) and not each._has(grid, True))

    def was_looked_for(self, grid: Grid) -> bool:
        return self._has(grid, True)


def _results(result: RunResult, are_shared: bool) -> Iterator[tuple[RankCall, _Result]]:
    for call in (each for each in result.joint_calls if each.size > 1 and not each.first.is_gradient):
        for at, (shared, first) in enumerate(zip(call.results, call.ordered, strict=True)):
            if first and bool(shared) == are_shared:
                yield call.first, (call.world, call.first.number, at, first.shape)
