"""What the sweep could not vouch for, and why."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from bot.diagnose.failures import wants_more_devices
from bot.model import Status, Unchecked, on_devices
from bot.run.results import Grid, Result, Row, file_of
from bot.selection.entries import PytestEntry, names_for

# Of a test's reasons, the one that the user can act on comes first.
_TELLING = (Status.NEEDS_GPU, Status.NOT_RUN, Status.TIMED_OUT, Status.CRASHED, Status.FAILED, Status.SKIPPED)
ASKS_FOR_GPU = re.compile(
    r"^skipped:.*(?<![a-z])(gpus?|cuda|cudnn|nccl|rccl|rocm|nvidia|accelerators?|[ahb][12]00|hopper|ampere"
    r"|compute capability)(?![a-z])",
    re.IGNORECASE | re.DOTALL,
)


def unchecked(
    grid: Grid, targets: Sequence[PytestEntry], counts: Sequence[int], explained: Collection[str]
) -> Iterator[Unchecked]:
    """`explained` holds the tests whose failures a symptom accounts for."""
    tests = grid.defined
    loaded = set(map(file_of, tests))
    known = names_for(tests) if any(target.names for target in targets) else set()
    for target in targets:
        row = {count: run.files[target.path] for count, run in grid.runs.items() if target.path in run.files}
        if row and target.path not in loaded:
            yield _file(target.path, row)
            continue
        for name in (f"{target.path}::{name}" for name in target.names):
            if name not in known:
                yield Unchecked(what=name, why="there is no such test", gap=True)
    for test in tests:
        whole = grid.row(test)
        row = {count: result for count, result in whole.items() if count in counts} or whole
        if test in explained:
            row = {count: result for count, result in row.items() if not result.status.is_failure}
        yield from _test(test, row)
        if reasons := sorted({reason for result in whole.values() for reason in result.unrecorded}):
            yield Unchecked(what=f"values in {test}", why="; ".join(reasons[:3]))


def was_checked(row: Row) -> bool:
    passes = sum(result.status is Status.PASSED for result in row.values())
    return passes > 1 or (passes == 1 and not any(result.gap for result in row.values()))


def _file(path: str, row: Row) -> Unchecked:
    result = _most_telling(row)
    if result.status.is_failure and result.failure:
        place = f" ({result.failure.frames[-1]})" if result.failure.frames else ""
        return Unchecked(what=path, why=f"it could not be loaded: {result.failure.summary}{place}", gap=True)
    return Unchecked(what=path, why=result.why, gap=result.gap, needs_gpu=_needs_gpu(row))


def _test(test: str, row: Row) -> Iterator[Unchecked]:
    passing = [count for count, result in row.items() if result.status is Status.PASSED]
    if not passing:
        if row:
            result = _most_telling(row)
            opening = "it passes at no count: " if result.status.is_failure else ""
            yield Unchecked(
                what=test, why=opening + _reason(result), gap=result.gap, needs_gpu=_needs_gpu(row)
            )
        return
    reasons: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for count, result in row.items():
        below = count < passing[0]
        needs_more = wants_more_devices(result, count) or (below and result.status is Status.SKIPPED)
        if result.status is Status.PASSED or (needs_more and count < passing[-1]):
            continue
        if result.status is Status.TIMED_OUT:
            reasons["it is too slow for the test timeout", True].append(count)
        elif result.status.is_failure:
            reasons[f"it fails, taken as needing more devices: {_reason(result)}", False].append(count)
        else:
            reasons[result.why, result.gap].append(count)
    for (why, gap), where in reasons.items():
        needs_gpu = row[where[0]].status is Status.NEEDS_GPU
        yield Unchecked(what=test, why=f"{why} (on {on_devices(where)})", gap=gap, needs_gpu=needs_gpu)


def _needs_gpu(row: Row) -> bool:
    told = _most_telling(row)
    return told.status is Status.NEEDS_GPU or bool(ASKS_FOR_GPU.search(told.why))


def _most_telling(row: Row) -> Result:
    # What stops a test once it has its devices says more than its asking for them.
    results = [result for count, result in row.items() if not wants_more_devices(result, count)]
    results = results or list(row.values())
    # At small counts a skip only asks for more devices.
    if all(result.status is Status.SKIPPED for result in results):
        return results[-1]
    return min(results, key=lambda result: _TELLING.index(result.status) if result.status in _TELLING else 9)


def _reason(result: Result) -> str:
    return result.why or (result.failure.summary if result.failure else "")
