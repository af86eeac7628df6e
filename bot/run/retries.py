"""Reruns the tests of a first sweep that ranksweep itself may have stopped, in ways that cannot."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from bot.analysis.codebase import Codebase
from bot.model import Status, counted, listed
from bot.run.plan import batched, is_split
from bot.run.requests import Mode, RunRequest, requests_for
from bot.run.results import Grid, Row, RunResult, entry_id
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry

_UNRECORDED = "the test failed while its calls were recorded, so it ran without"
_Tests = Mapping[Topology, Collection[str] | None]


class Retries:
    """Changes the grid in place."""

    def __init__(
        self, grid: Grid, entries: Sequence[PytestEntry], commit: Codebase, without_gpus: set[str]
    ) -> None:
        """`without_gpus` gets the tests and files that run only with no simulated GPUs."""
        self._grid, self._entries, self._commit, self._without_gpus = grid, entries, commit, without_gpus
        self._split = {entry.path for entry in entries if is_split(entry)}
        # The tests and files that had to run in another way, which a cached result would not tell.
        self.unusual: set[str] = set()

    def run(self, sweep: Callable[[str, list[RunRequest], bool], Grid]) -> None:
        """`sweep` takes a title, the requests, and whether to do without speed-ups."""
        self._sweep = sweep
        self._sort()
        self._retry_unrecorded()
        self._retry_without_gpus()
        for test in self._grid.defined:
            for topology, result in _at_own_size(self._grid.row(test)).items():
                self._grid.runs[topology].tests[test] = result

    def _again(
        self, title: str, tests: _Tests, mode: Mode, files: Collection[str] | None = None, plain: bool = False
    ) -> Grid:
        entries = [entry for entry in self._entries if files is None or entry.path in files]
        return self._sweep(title, requests_for(entries, tests, self._commit, mode), plain)

    def _sort(self) -> None:
        """Orders the tests so that a report depends neither on what was cached nor on what was put off."""
        order = {entry.path: n for n, entry in enumerate(chain.from_iterable(batched(self._entries)))}
        for run in self._grid.runs.values():
            keys = {
                t: (order.get(entry_id(t), 0), at.line * (entry_id(t) in self._split))
                for t, at in run.defined.items()
            }
            run.defined = {test: run.defined[test] for test in sorted(keys, key=keys.__getitem__)}

    def _retry_unrecorded(self) -> None:
        """Sweeps a test again without recording if it can tell that its functions are wrapped."""
        grid, never_passed = self._grid, self._never_passed()
        # It may also need what a test before it leaves behind, and that one has not run here.
        company = {topology: tests | self._absent_before(tests) for topology, tests in never_passed.items()}
        disturbed = _passing(self._again("retrying", company, Mode.PLAIN, plain=True)) & set().union(
            *never_passed.values()
        )
        if files := set(map(entry_id, self._absent_before(disturbed))):
            grid.update(
                self._again("sweeping again", dict.fromkeys(grid.runs), Mode.RECORDED, files, plain=True)
            )
            disturbed &= set().union(*self._never_passed().values())
        again = self._again("sweeping again", dict.fromkeys(grid.runs, disturbed), Mode.PLAIN, plain=True)
        for topology, run in again.runs.items():
            grid.runs[topology].tests |= {
                test: replace(r, unrecorded=(_UNRECORDED,)) for test, r in run.tests.items()
            }
        self.unusual |= disturbed

    def _never_passed(self) -> dict[Topology, set[str]]:
        """Gives the tests that failed and never passed, by the smallest topology on which they failed."""
        tests = defaultdict(set)
        for test in self._grid.defined:
            ended = {
                topology: run.tests[test] for topology, run in self._grid.runs.items() if test in run.tests
            }
            failed = [on for on, result in ended.items() if result.status in (Status.FAILED, Status.CRASHED)]
            if failed and not any(map(_is_conclusive, ended.values())):
                tests[min(failed)].add(test)
        return tests

    def _absent_before(self, tests: set[str]) -> set[str]:
        """Gives the tests above any of these in its file that may not have run in the same process."""
        found, files = set(), set()
        for test in reversed(self._grid.defined) if tests else ():
            path, is_shared = (
                entry_id(test),
                any(r.count_independent or r.reused for r in self._grid.row(test).values()),
            )
            if path in files and (is_shared or path in self._split):
                found.add(test)
            if test in tests and (path in self._split or not is_shared):
                files.add(path)
        return found

    def _retry_without_gpus(self) -> None:
        """Hides the simulated GPUs from a test that cannot run on them, as it may have a path for the CPU."""
        grid, title = self._grid, "retrying without GPUs"
        rows = {test: grid.row(test) for test in grid.defined}
        loaded = set(map(entry_id, rows))
        rows |= {entry.path: grid.row(entry.path) for entry in self._entries if entry.path not in loaded}
        stopped = {
            name
            for name, row in rows.items()
            if any(map(_is_stopped_by_gpus, row.values()))
            and not any(
                _is_conclusive(each) or each.ranks or each.seen or each.reused for each in row.values()
            )
        }
        self._without_gpus |= stopped
        again = self._again(title, dict.fromkeys(grid.runs), Mode.RECORDED, stopped)
        again.update(
            self._again(
                title, {on: stopped & grid.defined.keys() for on in sorted(grid.runs)[:1]}, Mode.RECORDED
            )
        )
        passed = _passing(again)
        self._without_gpus -= stopped - passed - set(map(entry_id, passed))
        self.unusual |= self._without_gpus
        for topology, run in again.runs.items():
            for test in (test for test in run.tests if {test, entry_id(test)} & self._without_gpus):
                grid.runs[topology].defined[test] = run.defined[test]
                # Where no other framework had this count, the first run stands, and says what needs a GPU.
                if topology == min(grid.runs) or run.tests[test].seen:
                    grid.runs[topology].tests[test] = run.tests[test]


def _is_stopped_by_gpus(result: RunResult) -> bool:
    is_for_cpu = result.status is Status.SKIPPED and "cpu" in result.skip_reason.lower()
    return bool(result.simulated) and (is_for_cpu or result.status in (Status.FAILED, Status.NEEDS_GPU))


def _is_conclusive(result: RunResult) -> bool:
    return result.status is Status.PASSED or bool(result.failure and result.failure.is_of_ranks)


def _passing(grid: Grid) -> set[str]:
    return {
        test for run in grid.runs.values() for test, each in run.tests.items() if each.status is Status.PASSED
    }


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
            why = f"it starts {ranks} instead of one for each device"
            if len(by_size) == 1:
                why = f"it always starts {ranks}, and was never tried with others"
            own = [each for each in ran if each.devices in size] or [min(ran)]
            untried |= {on: replace(ran[on], status=Status.NOT_RUN, why=why) for on in ran if on not in own}
    return untried
