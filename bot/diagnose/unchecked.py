"""Lists what a sweep cannot vouch for, and why."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from bot.diagnose.evidence import NotChecked
from bot.model import Status, listed
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.protocol import Capabilities, Capability
from bot.run.results import Grid, Row, RunResult, entry_id, passing
from bot.run.topology import Topology
from bot.selection.entries import Entry, PytestEntry, names_for

# Of a test's reasons, the one that the user can act on comes first.
_TELLING = (Status.NEEDS_GPU, Status.NOT_RUN, Status.TIMED_OUT, Status.CRASHED, Status.FAILED, Status.SKIPPED)
_ASKS_FOR_GPU = re.compile(
    r"(?<![a-z])(gpus?|cuda|cudnn|nccl|rccl|rocm|nvidia|accelerators?|[ahb][12]00|hopper|ampere"
    r"|compute capability)(?![a-z])",
    re.IGNORECASE,
)
_ABILITIES = {
    Capability.COUNT: "set the device count and read it back",
    Capability.COUNT_QUERIES: "see which tests ask for the count",
    Capability.RANKS: "watch ranks",
    Capability.VALUES: "record values",
}


def unchecked(
    grid: Grid, entries: Sequence[Entry], counted: Collection[Topology], explained: Collection[str]
) -> Iterator[NotChecked]:
    """`explained` holds the tests whose failures some evidence accounts for."""
    yield from _lacking_hooks(grid)
    tests, labelled = grid.defined, {entry.id for entry in entries if entry.label}
    loaded, named = (
        set(map(entry_id, tests)),
        [each for each in entries if isinstance(each, PytestEntry) and each.names],
    )
    known = names_for(tests) if named else set()
    for entry in entries:
        if entry.id not in loaded and (row := grid.row(entry.id)):
            yield _entry(entry.id, row)
        elif isinstance(entry, PytestEntry):
            ids = (f"{entry.path}::{name}" for name in entry.names)
            yield from (
                NotChecked(each, "there is no such test", gap=True) for each in ids if each not in known
            )
    for test in tests:
        # A command that reported no test says why under its own id.
        whole = {
            on: result
            for on, result in grid.row(test).items()
            if test in grid.runs[on].tests or entry_id(test) not in tests
        }
        row = {topology: result for topology, result in whole.items() if topology in counted} or whole
        if test in explained:
            row = {topology: result for topology, result in row.items() if not result.status.is_failure}
        yield from _test(test, row, names_topologies=entry_id(test) in labelled)
        if reasons := sorted({reason for result in whole.values() for reason in result.unrecorded}):
            yield NotChecked(f"values in {test}", "; ".join(reasons[:3]))


def checked(grid: Grid, detected: Collection[str], confirmed: Collection[str]) -> int:
    """Counts the tests that the results can speak for, given those that fail and those that did so again."""
    rows = (grid.row(test) for test in grid.defined if test not in detected and test != entry_id(test))
    return len(confirmed) + sum(len(passing(row)) > any(each.gap for each in row.values()) for row in rows)


def _lacking_hooks(grid: Grid) -> Iterator[NotChecked]:
    found: dict[str, Capabilities] = {}
    for each in dict.fromkeys(
        each for result in grid.results for each in result.capabilities if each.lacking
    ):
        found[each.framework] = each.joined(found.get(each.framework))
    for name, each in found.items():
        cannot = listed(words for capability, words in _ABILITIES.items() if capability in each.lacking)
        why = f"on this version ranksweep cannot {cannot}: {'; '.join(each.causes[:3])}"
        yield NotChecked(f"{FRAMEWORKS[name].name} {each.version}", why, gap=True)


def _entry(what: str, row: Row) -> NotChecked:
    result = _most_telling(row)
    if result.status.is_failure and result.failure:
        place = f" ({result.failure.frames[-1]})" if result.failure.frames else ""
        return NotChecked(what, f"it could not be loaded: {result.failure.summary}{place}", gap=True)
    return NotChecked(what, result.why, result.gap, _needs_gpu(result))


def _test(test: str, row: Row, names_topologies: bool) -> Iterator[NotChecked]:
    def item(
        opening: str, result: RunResult, gap: bool, where: Collection[Topology], needs_gpu: bool
    ) -> NotChecked:
        return NotChecked(
            test, opening + result.why, gap, needs_gpu, None if result.why else result.failure, tuple(where)
        )

    if row and not (passes := passing(row)):
        result = _most_telling(row)
        opening = "it passes at no count: " if result.status.is_failure else ""
        yield item(opening, result, result.gap, row if names_topologies else (), _needs_gpu(result))
        return
    reasons: dict[tuple[bool, str], list[Topology]] = defaultdict(list)
    for topology, result in row.items():
        needs_more = result.wants_more_devices or (topology < passes[0] and result.status is Status.SKIPPED)
        if result.status is not Status.PASSED and not (needs_more and topology < passes[-1]):
            is_slow = result.status is Status.TIMED_OUT
            reasons[
                is_slow, "" if is_slow else result.why or (result.failure.summary if result.failure else "")
            ].append(topology)
    for (is_slow, _), where in reasons.items():
        result = row[where[0]]
        if is_slow:
            yield NotChecked(test, "it is too slow for the test timeout", gap=True, topologies=tuple(where))
        elif result.status.is_failure:
            yield item("it fails, taken as needing more devices: ", result, False, where, False)
        else:
            yield item("", result, result.gap, where, result.status is Status.NEEDS_GPU)


def _needs_gpu(result: RunResult) -> bool:
    is_skipped = result.status is Status.SKIPPED
    return result.status is Status.NEEDS_GPU or (
        is_skipped and bool(_ASKS_FOR_GPU.search(result.skip_reason))
    )


def _most_telling(row: Row) -> RunResult:
    # What stops a test once it has its devices says more than its asking for them.
    results = [result for result in row.values() if not result.wants_more_devices] or list(row.values())
    # At small counts a skip only asks for more devices.
    if all(result.status is Status.SKIPPED for result in results):
        return results[-1]
    return min(results, key=lambda result: _TELLING.index(result.status) if result.status in _TELLING else 9)
