"""Judges by the ranks' agreement: a result that they all shared on the base commit is now each one's own.

Many results rightly differ by rank, so this says nothing without the base. Where a test gives all ranks the
same data, it runs again with other data on each; a result that they still share must then be the base's.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from bot.diagnose.evidence import Entries, Evidence, Rerun
from bot.diagnose.judges.base_values import SMALLEST
from bot.diagnose.judges.differences import changes
from bot.diagnose.judges.joint_values import joint_verdicts
from bot.model import Kind, Level
from bot.probe.names import words
from bot.probe.protocol import BUFFERS, LIFTED, RankCall
from bot.rules.changed_code import WatchedFunction
from bot.rules.dependence import Need
from bot.run.joint_calls import JointCall
from bot.run.repeats import ALONE
from bot.run.requests import Mode
from bot.run.results import Grid, RunResult, entry_id, passing
from bot.run.topology import Topology, named


class _Result(NamedTuple):
    # Which of a function's calls.
    world: int
    number: int
    # The result's name, or else its position.
    label: str
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class UnsharedResult(Evidence):
    needs_sound_base = True
    level_if_regression: Level = Level.WARNING

    results: frozenset[_Result]
    # With UNEQUAL the ranks agree so far, as a lifted test gives them all the same data.
    mode: Mode
    # If they agree on unequal data too: by topology the calls, which are to be compared with the base's.
    agreed: Mapping[Topology, Sequence[JointCall]] = field(default_factory=dict)

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            for are_shared in (False, True):
                found: dict[str, dict[Topology, list[tuple[RankCall, _Result]]]] = defaultdict(dict)
                for on in (on for on in passing(row) if not are_shared or row[on].launch in LIFTED):
                    for call, result in _results(row[on], are_shared):
                        found[call.function].setdefault(on, []).append((call, result))
                for function, own in found.items():
                    example = min(own)
                    call, results = own[example][0][0], frozenset(result for _, result in own[example])
                    yield cls(
                        entry=entries[entry_id(test)],
                        test=test,
                        defined=defined,
                        location=call.place,
                        kind=Kind.MISMATCH,
                        name=function,
                        detail=_detail(function, results, f"On {named([example])}"),
                        failing=(example,) if are_shared else tuple(own),
                        passing=tuple(on for on in passing(row) if on < example),
                        baseline=example,
                        example=example,
                        trail=(call.place, *call.ran),
                        results=results,
                        mode=Mode.UNEQUAL if are_shared else Mode.recording(row[example].has_varied_calls),
                    )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        if self.agreed:
            return f"the change alters a result only on {named(failing)} with unequal data"
        return f"the ranks no longer agree on a result on {named(failing)}"

    def may_come_from(self, changed: Sequence[WatchedFunction]) -> bool:
        edited = (each for each in changed if each.need is Need.RANKS and not each.is_new)
        return any(each.holds([self.location]) for each in edited)

    @property
    def confirmations(self) -> Sequence[Rerun]:
        return [Rerun(self.mode, (self.example,))] * (self.mode is Mode.UNEQUAL)

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | None:
        results = self._in(again, are_shared=False)
        opening = f"On {named([self.example])}, with the test's data changed a little on each rank,"
        if results:
            return replace(self, results=results, detail=_detail(self.name, results, opening))
        own = first.row(self.test)[self.example]
        if own.on_base and any(changes(own.on_base, own, self.example, self.example)):
            # The test's own data shows it, which is the plainer finding.
            return None
        runs = {ALONE: first.row(self.test).get(ALONE), self.example: again.row(self.test)[self.example]}
        agreed = {on: calls for on, each in runs.items() if each and (calls := self._calls(each))}
        detail = (
            f"{opening} the result of `{self.name}` is not the base's. On one device they agree. "
            "One of them combines the ranks' data wrongly, unless this is meant."
        )
        return replace(self, agreed=agreed, detail=detail) if agreed.keys() == runs.keys() else None

    def _calls(self, result: RunResult) -> list[JointCall]:
        return [
            each for each in result.joint_calls if each.first.function == self.name and each.first.settings
        ]

    def _gap(self, grid: Grid, on: Topology) -> float | None:
        """Gives by how much another tree's results there differ, or None if they cannot be compared."""
        other = grid.row(self.test).get(on)
        verdicts = joint_verdicts(other.joint_calls if other else (), self.agreed[on], on, on)
        compared = [found for _, found in verdicts if found is not None]
        return max((each.size for found in compared for each in found), default=0) if compared else None

    @property
    def on_base(self) -> Rerun:
        return Rerun(self.mode, (*self.agreed,) or (self.example,))

    def _in(self, grid: Grid, are_shared: bool) -> frozenset[_Result]:
        result = grid.row(self.test).get(self.example)
        found = _results(result, are_shared) if result else ()
        return self.results & {each for call, each in found if call.function == self.name}

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        return (each for each in evidence if each._is_shown_by(grid))

    def _is_shown_by(self, grid: Grid) -> bool:
        if self.agreed:
            return self._gap(grid, self.example) == 0
        # Beside a result that was shared there may be others that never were.
        return bool(self._in(grid, False)) and not self._in(grid, True)

    def is_absent_from(self, grid: Grid) -> bool:
        """The test's own assertions need not hold for data that it did not choose."""
        if self.agreed:
            return self._gap(grid, ALONE) == 0 and (self._gap(grid, self.example) or 0) > SMALLEST
        is_sound = self.mode is Mode.UNEQUAL or self.example in passing(grid.row(self.test))
        return is_sound and bool(self._in(grid, True))


def _results(result: RunResult, are_shared: bool) -> Iterator[tuple[RankCall, _Result]]:
    for call in (each for each in result.joint_calls if each.size > 1 and not each.first.is_gradient):
        for at, (shared, first) in enumerate(zip(call.results, call.ordered, strict=True)):
            if first and bool(shared) == are_shared and not _is_gathered_loss(call.first, first.shape):
                label = first.label if call.first.function.endswith(BUFFERS) else str(at)
                yield call.first, _Result(call.world, call.first.number, label, first.shape)


def _is_gathered_loss(call: RankCall, shape: tuple[int, ...]) -> bool:
    """Each rank may score only its own rows against all that it gathered, as DDP averages the gradients."""
    return call.gathers and shape == (1,) and "loss" in words(call.function)


def _detail(function: str, results: Collection[_Result], opening: str) -> str:
    if function.endswith(BUFFERS):
        return (
            f"{opening} the ranks' buffer `{min(each.label for each in results)}` differs after "
            f"`{function.removesuffix(BUFFERS)}`. On the base commit it stays equal on all of them."
        )
    return (
        f"{opening} the ranks get different results from `{function}`. On the base commit they all get the "
        "same. That is a fault if more than one of them uses it."
    )
