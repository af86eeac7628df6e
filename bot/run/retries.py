"""Reruns the tests of a first sweep that ranksweep itself may have stopped, in ways that cannot."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from bot.analysis.codebase import Codebase
from bot.model import STOPPED, Location, Status, counted, listed
from bot.run.collector import OUT_OF_TIME
from bot.run.limits import OWN_SIZE
from bot.run.plan import batched, is_split
from bot.run.requests import Mode, RunPlan, RunRequest, requests_for
from bot.run.results import Grid, Row, RunResult, entry_id, passing
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry

_UNRECORDED = "the test failed while its calls were recorded, so it ran without"


class Retries:
    """Changes the grid in place."""

    def __init__(
        self, grid: Grid, entries: Sequence[PytestEntry], commit: Codebase, without_gpus: set[str]
    ) -> None:
        """`without_gpus` gets the tests and files that run only with no simulated GPUs."""
        self._grid, self._entries, self._commit, self._without_gpus = grid, entries, commit, without_gpus
        self._split = {entry.path for entry in entries if is_split(entry)}

    def plan(self) -> RunPlan[set[str]]:
        """Gives the tests and files that had to run in another way, which a cached result would not tell."""
        self._sort()
        unrecorded = yield from self._retry_unrecorded()
        yield from self._retry_without_gpus()
        for test in self._grid.defined:
            for topology, result in _at_own_size(self._grid.row(test)).items():
                self._grid.runs[topology].tests[test] = result
        return unrecorded | self._without_gpus

    def _of_tests(self, tests: Mapping[Topology, Collection[str]], mode: Mode) -> list[RunRequest]:
        return requests_for(self._entries, tests, self._commit, mode)

    def _of_files(self, files: Collection[str]) -> list[RunRequest]:
        entries = [entry for entry in self._entries if entry.path in files]
        return requests_for(entries, dict.fromkeys(self._grid.runs), self._commit, Mode.RECORDED)

    def _sort(self) -> None:
        """Orders the tests so that a report depends neither on what was cached nor on what was put off."""
        order = {entry.path: n for n, entry in enumerate(chain.from_iterable(batched(self._entries)))}

        def position(item: tuple[str, Location]) -> tuple[int, int]:
            path = entry_id(item[0])
            return order.get(path, 0), item[1].line if path in self._split else 0

        for run in self._grid.runs.values():
            run.defined = dict(sorted(run.defined.items(), key=position))

    def _retry_unrecorded(self) -> RunPlan[set[str]]:
        """Sweeps a test again without recording if it can tell that its functions are wrapped."""
        grid, failed = self._grid, self._never_passed()
        # It may also need what a test before it leaves behind, and that one has not run here.
        again = yield self._of_tests(
            {on: ids | self._absent_before(ids) for on, ids in failed.items()}, Mode.PLAIN
        )
        for test in set().union(*failed.values()):
            self._withhold_if_cut_short(test, again.row(test).values())
        disturbed = _passing(again) & set().union(*failed.values())
        if files := set(map(entry_id, self._absent_before(disturbed))):
            grid.update((yield self._of_files(files)))
            disturbed &= set().union(*self._never_passed().values())
        again = yield self._of_tests(dict.fromkeys(grid.runs, disturbed), Mode.PLAIN)
        for topology, run in again.runs.items():
            for test, result in run.tests.items():
                grid.runs[topology].tests[test] = replace(result, unrecorded=(_UNRECORDED,))
        return disturbed

    def _withhold_if_cut_short(self, test: str, retried: Iterable[RunResult]) -> None:
        """Without its retry, a failure may be the recording's. One for a size that does not divide is not."""
        row = self._grid.row(test)
        for late in (each for each in retried if each.why in (OUT_OF_TIME, STOPPED)):
            if not any(each.failure and each.failure.indivisible for each in row.values()):
                for topology in (on for on, result in row.items() if result.status.is_failure):
                    self._grid.runs[topology].tests[test] = late

    def _never_passed(self) -> dict[Topology, set[str]]:
        """Gives the tests that failed and never passed, by the smallest topology on which they failed."""
        tests = defaultdict(set)
        for test in self._grid.defined:
            ended = {on: run.tests[test] for on, run in self._grid.runs.items() if test in run.tests}
            failed = [on for on, result in ended.items() if result.status in (Status.FAILED, Status.CRASHED)]
            if failed and not any(map(_is_conclusive, ended.values())):
                tests[min(failed)].add(test)
        return tests

    def _absent_before(self, tests: set[str]) -> set[str]:
        """Gives the tests above any of these in its file that may not have run in the same process."""
        found, files = set(), set()
        for test in reversed(self._grid.defined) if tests else ():
            path = entry_id(test)
            is_shared = any(each.count_independent or each.reused for each in self._grid.row(test).values())
            if path in files and (is_shared or path in self._split):
                found.add(test)
            if test in tests and (path in self._split or not is_shared):
                files.add(path)
        return found

    def _retry_without_gpus(self) -> RunPlan[None]:
        """Hides the simulated GPUs from a test that cannot run on them, as it may have a path for the CPU."""
        grid, tests = self._grid, self._grid.defined.keys()
        unloaded = {entry.path for entry in self._entries} - set(map(entry_id, tests))
        stopped = {name for name in tests | unloaded if _is_stopped_by_gpus(grid.row(name).values())}
        self._without_gpus |= stopped
        again = yield self._of_files(stopped)
        again.update((yield self._of_tests({min(grid.runs): tests & stopped}, Mode.RECORDED)))
        passed = _passing(again)
        self._without_gpus -= stopped - passed - set(map(entry_id, passed))
        for topology, run in again.runs.items():
            for test in (test for test in run.tests if {test, entry_id(test)} & self._without_gpus):
                grid.runs[topology].defined[test] = run.defined[test]
                # Where no other framework had this count, the first run stands, and says what needs a GPU.
                if topology == min(grid.runs) or run.tests[test].seen:
                    grid.runs[topology].tests[test] = run.tests[test]


def _is_stopped_by_gpus(results: Collection[RunResult]) -> bool:
    if any(_is_conclusive(each) or each.ranks or each.seen or each.reused for each in results):
        return False
    stopping = (Status.FAILED, Status.NEEDS_GPU)
    return any(
        each.status in stopping or "cpu" in each.skip_reason.lower() for each in results if each.simulated
    )


def _is_conclusive(result: RunResult) -> bool:
    return result.status is Status.PASSED or bool(result.failure and result.failure.is_of_ranks)


def _passing(grid: Grid) -> set[str]:
    return {test for test in grid.tests if passing(grid.row(test))}


def _at_own_size(row: Row) -> Row:
    """Keeps one pass of a test that starts the same ranks at several counts: that at their number."""
    by_size: dict[tuple[int, ...], Row] = defaultdict(dict)
    for topology, result in row.items():
        if result.ranks:
            by_size[result.ranks][topology] = result
    untried: Row = {}
    for size, ran in by_size.items():
        if all(result.status is Status.PASSED and not result.seen for result in ran.values()):
            ranks = counted(size[0], "rank") if len(size) == 1 else f"{listed(size)} ranks"
            why = OWN_SIZE.format(ranks)
            if len(by_size) == 1:
                why = f"it always starts {ranks}, and was never tried with others"
            own = [each for each in ran if each.devices in size] or [min(ran)]
            untried |= {on: replace(ran[on], status=Status.NOT_RUN, why=why) for on in ran if on not in own}
    return untried
