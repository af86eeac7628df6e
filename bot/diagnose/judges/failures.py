"""Judges by the tests' own assertions: a test passes on one topology and fails on a larger one."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import ChangedFile, old_line
from bot.diagnose.evidence import Entries, Evidence, NotChecked, Rerun
from bot.diagnose.own_size import is_refused
from bot.model import Kind, Level, Location, Status, counted
from bot.policy import CONFIG_PATH
from bot.probe.protocol import Indivisible
from bot.run.failure import Failure, FailureKind
from bot.run.requests import Mode
from bot.run.results import Grid, Row, RunResult, entry_id, family, passing
from bot.run.topology import Topology, briefly, named
from bot.selection.entries import SCRIPT_PREFIX, ScriptEntry

# A timeout is a finding only when it is far beyond what sharing the cores between devices explains.
HANG_FACTOR = 4
# A test that fails at random half the time passes for a finding about once in 100 tries.
ROUNDS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class FailingTest(Evidence):
    failure: Failure
    # The functions that the test ran outside its own file and conftest.py.
    library_ran: frozenset[Location] = frozenset()
    # The names of the other errors that reruns ended with, as in a race.
    other_errors: tuple[str, ...] = ()

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        """It leaves out the probe counts: a batch of 8 need not divide by 3."""
        cases = _passing_cases(grid)
        for test, defined in grid.defined.items():
            entry, own = entries[entry_id(test)], grid.row(test)
            row = {on: each for on, each in _with_stand_in(grid, test, own, cases).items() if on in counted}
            passes = passing(row)
            causes: dict[Hashable, dict[Topology, Failure]] = defaultdict(dict)
            for topology, failure in cls._failing(row, bool(entry.counts)).items():
                # With more ranks the same deadlock may leave them waiting on other lines.
                is_deadlock = failure.kind is FailureKind.DEADLOCK
                cause = (
                    failure.kind if is_deadlock else (failure.finding_kind, failure.frames[-1:], failure.name)
                )
                causes[cause][topology] = failure
            for failing in causes.values():
                first, baseline = min(failing), min(passes or row)
                failure, start = failing[first], grid.runs[first].defined.get(test, defined)
                ran = (at for at in row[first].ran if not at.path.endswith("conftest.py"))
                yield cls(
                    entry=entry,
                    test=test,
                    defined=defined,
                    location=(
                        start
                        if start.line
                        else Location(CONFIG_PATH if entry.id.startswith(SCRIPT_PREFIX) else entry.id, 1),
                        *failure.frames,
                    )[-1],
                    kind=failure.finding_kind,
                    name=failure.name,
                    failing=tuple(failing),
                    passing=passes,
                    baseline=baseline,
                    exists_at_baseline=baseline in own,
                    example=first,
                    trail=failure.frames,
                    failure=failure,
                    pinned=row[first].pinned,
                    library_ran=frozenset(at for at in ran if at.path != entry.id),
                )

    @staticmethod
    def _failing(row: Row, must_all_pass: bool) -> dict[Topology, Failure]:
        return _failing_at_scale(row, passing(row), must_all_pass)

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        if self.kind is Kind.DEVICE_BINDING:
            return f"a rank works on the wrong device on {named(failing)}"
        verb = "hang" if self.kind is Kind.HANG else "fail"
        passes, fails = ("passes", f"{verb}s") if tests == 1 else ("pass", verb)
        who, label = (
            counted(tests, "script" if isinstance(self.entry, ScriptEntry) else "test"),
            self.entry.label,
        )
        if label:
            who = label if self.test == self.entry.id else f"{who} of {label}"
        if not passing:
            return f"{who} {fails} on {named(failing)}"
        passing = [each for each in passing if each.is_plain] or passing
        return f"{who} {passes} on {named(passing)} and {fails} on {briefly(failing)}"

    @property
    def confirmations(self) -> Sequence[Rerun]:
        # Sizes, devices and collectives do not go wrong by chance, and waiting out a timeout again is dear.
        is_certain = self.failure.indivisible or self.failure.kind not in (
            FailureKind.RAISED,
            FailureKind.CRASH,
        )
        more = (
            0
            if (is_certain and not self.other_errors) or not self.passing or self.entry.is_built
            else ROUNDS - 1
        )
        both = Rerun(Mode.PLAIN, (self.baseline, self.failing[0]))
        return [Rerun(Mode.ISOLATED, self.failing[:1]), *[both] * more]

    @property
    def can_be_confirmed_under_load(self) -> bool:
        return bool(self.failure.indivisible) and len(self.confirmations) == 1

    def after(self, rerun: Rerun, first: Grid, again: Grid) -> Self | NotChecked:
        row, topology = again.row(self.test), self.failing[0]
        failure, is_alike = _failure_of(row.get(topology)), self._fails_alike(row.get(topology))
        # Another error counts only where further rounds can show that one device never has any.
        if not is_alike and not (failure and self.passing and not self.entry.is_built):
            how = self.name or self.failure.summary
            why = f"flaky: it failed on {named([topology])} ({how}), and a rerun did not fail alike"
            return NotChecked(self.test, why, gap=self.entry.is_built or topology not in passing(row))
        baseline = row.get(self.baseline) if rerun.mode is Mode.PLAIN else None
        if baseline and baseline.status.is_failure:
            # Only a pass clears a failure.
            why = f"flaky: it both passed and failed on {named([self.baseline])}"
            return NotChecked(self.test, why, gap=True)
        others = dict.fromkeys([*self.other_errors, *([failure.name] if failure and not is_alike else ())])
        return replace(self, other_errors=tuple(others))

    def elsewhere(self, first: Grid) -> Self | None:
        """A race may be rare on two devices and certain on eight."""
        on = self.failing[-1]
        if not self.failing[1:] or not (failure := first.row(self.test)[on].failure):
            return None
        return replace(self, failing=(on,), example=on, failure=failure, trail=failure.frames)

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.PLAIN, self.failing[:1])

    @classmethod
    def shown_by(cls, evidence: Sequence[Self], grid: Grid) -> Iterator[Self]:
        for each in evidence:
            result = grid.row(each.test).get(each.failing[0])
            if each._fails_alike(result) or (each.other_errors and _failure_of(result)):
                yield each

    def is_at_same_place(self, base: BaseCodebase, base_results: Grid) -> bool:
        """Compares the outermost and the innermost frame. Those between change with any refactoring."""
        old = base_results.row(self.test)[self.failing[0]].failure
        # Where a process was when it timed out or died is a matter of chance.
        has_place = self.failure.kind is FailureKind.RAISED or self.failure.is_of_ranks
        if not old or not old.frames or not self.trail or not has_place or self.other_errors:
            return True
        return all(_is_same_line(base, self.trail[end], old.frames[end]) for end in (0, -1))

    def cause(self, head: Codebase) -> Hashable:
        if self.entry.label:
            return self.name, self.failing, self.passing, self.introduced
        # Each test has its own assertion. Those that run the same code and fail alike are one.
        if self.other_errors:
            return self.test
        if self.kind is Kind.FAILS_AT_SCALE and self.location.path == self.entry.id and self.library_ran:
            return self.library_ran, self.failing, self.name
        return super().cause(head)

    def _fails_alike(self, result: RunResult | None) -> bool:
        failure = result.failure if result and result.status.is_failure else None
        return failure is not None and (failure.finding_kind, failure.name) == (self.kind, self.name)


@dataclass(frozen=True, eq=False, kw_only=True)
class BrokenOnSeveral(FailingTest):
    """A test for several devices fails on all of them. CI with one device skips it, and stays green."""

    needs_sound_base = True

    @staticmethod
    def _failing(row: Row, must_all_pass: bool) -> dict[Topology, Failure]:
        failed = {on: each for on, result in row.items() if (each := _failure_of(result))}
        smallest = row[min(row)] if failed and not passing(row) else None
        needs_more = smallest and (smallest.status is Status.SKIPPED or smallest.wants_more_devices)
        return failed if needs_more and not _failing_at_scale(row, (), must_all_pass) else {}


@dataclass(frozen=True, eq=False, kw_only=True)
class BrokenAtAnotherCount(FailingTest):
    """It fails only at a count that nobody asked for, such as a probe count, where the base still works."""

    needs_sound_base = asks_base_first = True
    level_if_new: Level = Level.WARNING
    level_if_regression: Level = Level.WARNING

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for each in super().detect(grid, entries, grid.runs):
            is_late = grid.row(each.test)[each.example].status is Status.TIMED_OUT
            is_uneven_or_slow = each.failure.indivisible or (is_late and not each.failure.is_of_ranks)
            passes = tuple(on for on in each.passing if on in counted)
            if passes and not is_uneven_or_slow and not any(on in counted for on in each.failing):
                hint = f"The base commit passes on {named([each.example])}."
                yield replace(each, passing=passes, hints=(hint,))

    def is_expected(self, grid: Grid, head: Codebase) -> bool:
        result = grid.row(self.test)[self.example]
        return self.failure.kind is FailureKind.RAISED and is_refused(result, head)


def _failure_of(result: RunResult | None) -> Failure | None:
    """Gives a failure that is the test's own: no timeout, and no wish for more devices."""
    is_own = result and result.status in (Status.FAILED, Status.CRASHED) and not result.wants_more_devices
    return result.failure if result and is_own else None


def _is_same_line(base: BaseCodebase, new: Location, old: Location) -> bool:
    """A line that the change wrote is the same as any that it replaced."""
    file = next((each for each in base.diff if each.path == new.path), ChangedFile(new.path, new.path))
    if (line := old_line(file, new.line)) is not None:
        return old == Location(file.old_path or new.path, line)
    replaced = (each for each in base.diff if each.old_path == old.path)
    return any(each.deleted or any(old.line in hunk.old for hunk in each.hunks) for each in replaced)


def _failing_at_scale(row: Row, passes: Sequence[Topology], must_all_pass: bool) -> dict[Topology, Failure]:
    failed = {
        topology: result.failure
        for topology, result in row.items()
        if result.status.is_failure and result.failure and not result.wants_more_devices
    }
    if passes:
        baseline = row[passes[0]]
        return {
            topology: failure
            for topology, failure in failed.items()
            if (topology > passes[0] or must_all_pass)
            and not _is_merely_slow(row[topology], baseline, topology)
            and (failure.takes_ranks or not _only_the_backend_differs(row[topology], baseline))
        }
    # These take several ranks to show, so they need no topology that passes.
    alone = {
        (each.name, each.frames[-1:])
        for on, each in failed.items()
        if on.devices == 1 and not each.takes_ranks
    }
    of_ranks = {
        on: each
        for on, each in failed.items()
        if each.takes_ranks and (each.name, each.frames[-1:]) not in alone
        # A rank that raises may only have found no device of its own.
        if each.is_of_ranks or len(each.ranks) <= on.devices
    }
    if of_ranks:
        return of_ranks
    # Never passing, it can still trip over a size before it reaches what stops it on the smallest topology.
    first = next((each for each in row.values() if each.failure or each.status is Status.NEEDS_GPU), None)
    if not first or (first.failure and first.failure.indivisible):
        return {}
    uneven = {topology: failure for topology, failure in failed.items() if failure.indivisible}
    # Failing alike wherever it gets that far is being broken, unless the divisor follows the count.
    ways = {
        each.summary if each.indivisible == Indivisible() else each.indivisible for each in uneven.values()
    }
    return uneven if first.status is Status.NEEDS_GPU or len(ways) > 1 else {}


def _only_the_backend_differs(result: RunResult, baseline: RunResult) -> bool:
    """Whether a test with a fixed number of ranks took the CPU until there was a device for each."""
    return not result.is_varied and result.ranks == baseline.ranks and result.nccl and not baseline.nccl


def _is_merely_slow(result: RunResult, baseline: RunResult, topology: Topology) -> bool:
    has_own_devices = result.failure and result.failure.kind is FailureKind.STALLED
    allowed = baseline.seconds * HANG_FACTOR * (1 if has_own_devices else topology.devices)
    return result.status is Status.TIMED_OUT and result.seconds < allowed


def _passing_cases(grid: Grid) -> dict[tuple[Topology, str], RunResult | None]:
    """Gives each parametrized function's first case on each topology, or None unless all of them passed."""
    cases: dict[tuple[Topology, str], RunResult | None] = {}
    for topology, run in grid.runs.items():
        for test, result in run.tests.items():
            if "[" in test:
                key = topology, family(test)
                cases[key] = cases.get(key, result) if result.status is Status.PASSED else None
    return cases


def _with_stand_in(
    grid: Grid, test: str, row: Row, cases: dict[tuple[Topology, str], RunResult | None]
) -> Row:
    """Adds a baseline for a test that exists only on more devices: another case, or its command."""
    for topology in (each for each in grid.runs if row and each < min(row)):
        other = cases.get((topology, family(test))) or grid.runs[topology].tests.get(entry_id(test))
        if other and other.status is Status.PASSED:
            return {topology: other, **row}
    return row
