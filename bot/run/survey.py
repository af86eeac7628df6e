"""The first sweep of a review: every selected test at every count, with recording on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from bot.model import Location, Status, counted, listed
from bot.run.cache.outcomes import Outcomes, Recalled
from bot.run.plan import batched, edited_first, is_split
from bot.run.results import HANG, MISBOUND, Grid, Result, Row, file_of
from bot.run.sweeper import Sweeper
from bot.selection.entries import PytestEntry

_UNRECORDED = "the test failed while its calls were recorded, so it ran without"


def survey(
    sweeper: Sweeper, targets: Sequence[PytestEntry], counts: Sequence[int], cache: Outcomes | None = None
) -> Grid:
    known = cache.recall(targets, counts) if cache else Recalled(Grid(), list(targets))
    reused = {test for run in known.grid.runs.values() for test in run.tests}
    grid = sweeper.sweep("sweeping", edited_first(known.due), dict.fromkeys(counts), record=True, skip=reused)
    grid.update(known.grid)
    for run in grid.runs.values():
        run.defined = _in_order(run.defined, targets)
    _retry_unrecorded(grid, sweeper, targets)
    _retry_without_cuda(grid, sweeper, targets)
    for test in grid.defined:
        for count, result in _at_own_size(grid.row(test)).items():
            grid.runs[count].tests[test] = result
    if cache:
        unrecorded = {
            test for test in grid.defined if any(_UNRECORDED in r.unrecorded for r in grid.row(test).values())
        }
        cache.remember(grid, known.due, sweeper.without_cuda | unrecorded)
    return grid


def _in_order(defined: Mapping[str, Location], targets: Sequence[PytestEntry]) -> dict[str, Location]:
    """The order of a report depends neither on what was cached nor on what was put off."""
    order = {target.path: place for place, target in enumerate(chain.from_iterable(batched(targets)))}
    split = {target.path for target in targets if is_split(target)}

    def place(test: str) -> tuple[int, int]:
        return order.get(file_of(test), 0), defined[test].line if file_of(test) in split else 0

    return {test: defined[test] for test in sorted(defined, key=place)}


def _retry_unrecorded(grid: Grid, sweeper: Sweeper, targets: Sequence[PytestEntry]) -> None:
    """Recording wraps the project's functions. A test that can tell is swept again without it."""
    never_passed = _never_passed(grid)
    # It may also need what a test before it leaves behind, and that one has not run here.
    company = {count: tests | _absent_before(grid, tests, targets) for count, tests in never_passed.items()}
    again = sweeper.sweep("retrying", targets, company, shortcuts=False)
    disturbed = _passing(again) & set().union(*never_passed.values())
    if files := set(map(file_of, _absent_before(grid, disturbed, targets))):
        whole = [target for target in targets if target.path in files]
        grid.update(
            sweeper.sweep("sweeping again", whole, dict.fromkeys(grid.runs), record=True, shortcuts=False)
        )
        disturbed &= set().union(*_never_passed(grid).values())
    note = {"unrecorded": (_UNRECORDED,)}
    for count, run in sweeper.sweep(
        "sweeping again", targets, dict.fromkeys(grid.runs, disturbed), shortcuts=False
    ).runs.items():
        grid.runs[count].tests.update(
            {test: result.model_copy(update=note) for test, result in run.tests.items()}
        )


def _never_passed(grid: Grid) -> dict[int, set[str]]:
    """By the smallest count at which they failed."""
    tests = defaultdict(set)
    for test in grid.defined:
        ended = {count: run.tests[test] for count, run in grid.runs.items() if test in run.tests}
        failed = [
            count for count, result in ended.items() if result.status in (Status.FAILED, Status.CRASHED)
        ]
        if failed and not any(map(_says_enough, ended.values())):
            tests[min(failed)].add(test)
    return tests


def _absent_before(grid: Grid, tests: set[str], targets: Sequence[PytestEntry]) -> set[str]:
    """Those ahead of any of these in its file that may not have run in its process."""
    split = {target.path for target in targets if is_split(target)}
    found, files = set(), set()
    for test in reversed(grid.defined) if tests else ():
        path, is_shared = file_of(test), any(r.blind or r.reused for r in grid.row(test).values())
        if path in files and (is_shared or path in split):
            found.add(test)
        if test in tests and (path in split or not is_shared):
            files.add(path)
    return found


def _retry_without_cuda(grid: Grid, sweeper: Sweeper, targets: Sequence[PytestEntry]) -> None:
    """A test that takes a GPU where it finds one may have a CPU path, which still has something to show."""
    rows = {test: grid.row(test) for test in grid.defined}
    loaded = set(map(file_of, rows))
    rows |= {target.path: grid.row(target.path) for target in targets if target.path not in loaded}
    stopped = {
        name: row
        for name, row in rows.items()
        if any(map(_is_stopped_by_cuda, row.values()))
        and not any(
            _says_enough(result) or result.ranks or result.devices or result.reused for result in row.values()
        )
    }
    if not stopped:
        return
    sweeper.without_cuda.update(stopped)
    files = [target for target in targets if target.path in stopped]
    again = sweeper.sweep("retrying without CUDA", files, dict.fromkeys(grid.runs), record=True)
    tests = {min(grid.runs): stopped.keys() & grid.defined.keys()}
    again.update(sweeper.sweep("retrying without CUDA", targets, tests, record=True))
    passing = _passing(again)
    sweeper.without_cuda.difference_update(stopped.keys() - passing - set(map(file_of, passing)))
    for count, run in again.runs.items():
        for test in (test for test in run.tests if {test, file_of(test)} & sweeper.without_cuda):
            grid.runs[count].defined[test] = run.defined[test]
            # Only JAX has met this count. For the rest the first run stands, and says what needs a GPU.
            if count == min(grid.runs) or run.tests[test].devices:
                grid.runs[count].tests[test] = run.tests[test]


def _is_stopped_by_cuda(result: Result) -> bool:
    is_for_cpu = result.status is Status.SKIPPED and "cpu" in result.why.lower()
    return result.cuda and (is_for_cpu or result.status in (Status.FAILED, Status.NEEDS_GPU))


def _says_enough(result: Result) -> bool:
    return result.status is Status.PASSED or bool(result.failure and result.failure.type in (HANG, MISBOUND))


def _passing(grid: Grid) -> set[str]:
    results = (item for run in grid.runs.values() for item in run.tests.items())
    return {test for test, result in results if result.status is Status.PASSED}


def _at_own_size(row: Row) -> Row:
    """A test that starts the same ranks at several counts has passed at their number, and at no other."""
    by_size: dict[tuple[int, ...], Row] = defaultdict(dict)
    for count, result in row.items():
        if result.ranks:
            by_size[result.ranks][count] = result
    untried: Row = {}
    for size, ran in by_size.items():
        if all(result.status is Status.PASSED and not result.devices for result in ran.values()):
            ranks = counted(size[0], "rank") if len(size) == 1 else f"{listed(size)} ranks"
            why = f"it starts {ranks} instead of one for each device"
            if len(by_size) == 1:
                why = f"it always starts {ranks}, and was never tried with others"
            update = {"status": Status.NOT_RUN, "why": why}
            own = [count for count in ran if count in size] or [min(ran)]
            untried |= {count: ran[count].model_copy(update=update) for count in ran if count not in own}
    return untried
