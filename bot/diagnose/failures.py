"""Tests that pass at one count and fail at a larger one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bot.diagnose.indivisible import Reading, read_failure
from bot.diagnose.symptom import Sign, Symptom
from bot.model import Kind, Location, Status, on_devices
from bot.run.results import HANG, MISBOUND, Failure, Grid, Result, Row, file_of

# A timeout is a hang only when it is far beyond what sharing the cores between devices explains.
HANG_FACTOR_PER_DEVICE = 4


def failures(grid: Grid, counts: Sequence[int]) -> Iterator[Symptom]:
    """`counts` leaves out the probe counts: a loud failure only there is no finding."""
    cases = _cases(grid)
    for test, defined in grid.defined.items():
        row = {
            count: result for count, result in _with_siblings(grid, test, cases).items() if count in counts
        }
        passing = tuple(count for count, result in row.items() if result.status is Status.PASSED)
        causes: dict[tuple[Kind, Location, str], list[int]] = defaultdict(list)
        for count in _failing_at_scale(row, passing):
            failure = row[count].failure
            assert failure
            start = Location(path=file_of(test), line=1) if not defined.line else defined
            cause = kind_of(failure, count), (start, *failure.frames)[-1], failure.type
            # With more ranks the same hang may leave them waiting on other lines.
            causes[next((each for each in causes if each[2] == failure.type == HANG), cause)].append(count)
        for (kind, location, name), failing in causes.items():
            result = row[failing[0]]
            assert result.failure
            reading = read_failure(result.failure, failing[0])
            yield Symptom(
                sign=Sign.FAILURE,
                kind=kind,
                test=test,
                location=location,
                name=name,
                detail=f"On {on_devices(failing[:1])}, {reading.text if reading else _told(result.failure)}",
                failing=tuple(failing),
                passing=passing,
                baseline=min(passing or row),
                trail=result.failure.frames,
                traceback="" if name in (HANG, MISBOUND) else f"{name}: {result.failure.message}",
                size=reading.size if reading else None,
                pinned=result.pinned,
            )


def kind_of(failure: Failure, count: int) -> Kind:
    if failure.type == MISBOUND:
        return Kind.DEVICE_BINDING
    if read_failure(failure, count):
        return Kind.INDIVISIBLE
    return Kind.HANG if failure.type == HANG or failure.ranks else Kind.FAILS_AT_SCALE


def _told(failure: Failure) -> str:
    if failure.type in (HANG, MISBOUND):
        return failure.message
    return f"{failure.ranks}\n{failure.summary}" if failure.ranks else failure.summary


def fails_alike(symptom: Symptom, result: Result | None) -> bool:
    """Whether a result at the symptom's first failing count is the same failure."""
    if result is None or result.failure is None or not result.status.is_failure:
        return False
    return (kind_of(result.failure, symptom.failing[0]), result.failure.type) == (symptom.kind, symptom.name)


def wants_more_devices(result: Result, count: int) -> bool:
    reading = _reading(result, count)
    return bool(reading and reading.too_few)


def _reading(result: Result, count: int) -> Reading | None:
    return read_failure(result.failure, count) if result.failure else None


def _failing_at_scale(row: Row, passing: Sequence[int]) -> list[int]:
    failed = [
        count
        for count, result in row.items()
        if result.status.is_failure and result.failure and not wants_more_devices(result, count)
    ]
    # These take several ranks to show, so they need no count that passes.
    of_ranks = [n for n in failed if (failure := row[n].failure) and _is_of_ranks(failure)]
    if passing:
        first = passing[0]
        later = [n for n in failed if n > first and not _merely_slow(row[n], row[first], n)]
        return [n for n in later if n in of_ranks or not _only_the_backend_differs(row[n], row[first])]
    if of_ranks:
        return of_ranks
    # Never passing, it can still trip over a size before it reaches what stops it at the smallest count.
    ran = [count for count, result in row.items() if result.failure or result.status is Status.NEEDS_GPU]
    if not ran or _reading(row[ran[0]], ran[0]):
        return []
    uneven = [count for count in failed if _reading(row[count], count)]
    # Failing alike wherever it gets that far is being broken, unless the divisor follows the count.
    stopped_by_cpu = row[ran[0]].status is Status.NEEDS_GPU
    return uneven if stopped_by_cpu or len({str(_reading(row[n], n)) for n in uneven}) > 1 else []


def _is_of_ranks(failure: Failure) -> bool:
    return failure.type in (HANG, MISBOUND) or bool(failure.ranks)


def _only_the_backend_differs(result: Result, baseline: Result) -> bool:
    """A test with a fixed number of ranks may take the CPU until there is a device for each."""
    return result.ranks == baseline.ranks and result.nccl and not baseline.nccl


def _merely_slow(result: Result, baseline: Result, count: int) -> bool:
    allowed = baseline.seconds * count * HANG_FACTOR_PER_DEVICE
    return result.status is Status.TIMED_OUT and result.seconds < allowed


def _cases(grid: Grid) -> dict[tuple[int, str], Result | None]:
    """For a count and a parametrized function: its first case, or None unless all of them passed."""
    cases: dict[tuple[int, str], Result | None] = {}
    for count, run in grid.runs.items():
        for test, result in run.tests.items():
            if "[" in test:
                key = count, test.partition("[")[0]
                cases[key] = cases.get(key, result) if result.status is Status.PASSED else None
    return cases


def _with_siblings(grid: Grid, test: str, cases: dict[tuple[int, str], Result | None]) -> Row:
    """A parameter may exist only on more devices. Below that, the function's other cases stand for it."""
    row = grid.row(test)
    for count in (count for count in grid.runs if row and count < min(row)):
        if sibling := cases.get((count, test.partition("[")[0])):
            return {count: sibling, **row}
    return row
