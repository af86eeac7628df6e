"""Lists what a sweep cannot vouch for, and why."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from bot.diagnose.evidence import NotChecked
from bot.model import Status, listed
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.protocol import Capabilities, Capability
from bot.run.results import Grid, Row, RunResult, entry_id, passing
from bot.run.topology import Topology
from bot.selection.entries import Entry, PytestEntry, ScriptEntry, names_for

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
    scripts = {entry.id for entry in entries if isinstance(entry, ScriptEntry)}
    loaded = set(map(entry_id, tests))
    known = (
        names_for(tests) if any(isinstance(each, PytestEntry) and each.names for each in entries) else set()
    )
    for entry in entries:
        if entry.id not in loaded and (row := grid.row(entry.id)):
            yield _entry(entry.id, row)
        elif isinstance(entry, PytestEntry) and entry.id not in scripts:
            missing = (test for name in entry.names if (test := f"{entry.path}::{name}") not in known)
            yield from (NotChecked(test, "there is no such test", gap=True) for test in missing)
    for test in tests:
        whole = grid.row(test)
        if entry_id(test) in tests:
            # A command that reported no test says why under its own id.
            whole = {
                topology: result for topology, result in whole.items() if test in grid.runs[topology].tests
            }
        row = {topology: result for topology, result in whole.items() if topology in counted} or whole
        if test in explained:
            row = {topology: result for topology, result in row.items() if not result.status.is_failure}
            # These only asked for more devices.
            row = {} if all(each.status is Status.SKIPPED for each in row.values()) else row
        items = _test(test, row, names_topologies=entry_id(test) in labelled)
        yield from (
            map(_of_broken_script, items) if entry_id(test) in scripts and not passing(whole) else items
        )
        if reasons := sorted({reason for result in whole.values() for reason in result.unrecorded}):
            yield NotChecked(f"values in {test}", "; ".join(reasons[:3]))


def checked(grid: Grid, detected: Collection[str], confirmed: Collection[str]) -> int:
    """Counts the tests that the results can speak for, given those that fail and those that did so again."""
    rows = (grid.row(test) for test in grid.defined if test not in detected and test != entry_id(test))
    # One pass is enough only if nothing kept the test from its other topologies.
    return len(confirmed) + sum(len(passing(row)) > any(each.gap for each in row.values()) for row in rows)


def _lacking_hooks(grid: Grid) -> Iterator[NotChecked]:
    found: dict[str, Capabilities] = {}
    for each in dict.fromkeys(c for result in grid.results for c in result.capabilities if c.lacking):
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
    passes = passing(row)
    if row and not passes:
        result = _most_telling(row)
        opening = "it passes at no count: " if result.status.is_failure else ""
        item = _saying(test, opening, result, result.gap, _needs_gpu(result))
        yield replace(item, topologies=tuple(row)) if names_topologies else item
        return
    reasons: dict[tuple[str, str], tuple[NotChecked, list[Topology]]] = {}
    for topology, result in row.items():
        needs_more = result.wants_more_devices or (topology < passes[0] and result.status is Status.SKIPPED)
        is_mute = result.status is Status.NOT_RUN and not result.why
        if result.status is Status.PASSED or is_mute or (needs_more and topology < passes[-1]):
            continue
        if result.status is Status.TIMED_OUT:
            item = NotChecked(test, "it is too slow for the test timeout", gap=True)
        elif result.status.is_failure:
            item = _saying(test, "it fails, taken as needing more devices: ", result, False, False)
        else:
            item = _saying(test, "", result, result.gap, result.status is Status.NEEDS_GPU)
        reasons.setdefault((item.why, item.failure.summary if item.failure else ""), (item, []))[1].append(
            topology
        )
    yield from (replace(item, topologies=tuple(where)) for item, where in reasons.values())


def _of_broken_script(item: NotChecked) -> NotChecked:
    """The user has asked for it, so one that runs nowhere is a gap."""
    if item.failure and item.failure.type == "FileNotFoundError":
        item = replace(item, why="a file is missing, which `prepare` could make: ")
    return replace(item, gap=True)


def _saying(test: str, opening: str, result: RunResult, gap: bool, needs_gpu: bool) -> NotChecked:
    return NotChecked(test, opening + result.why, gap, needs_gpu, None if result.why else result.failure)


def _needs_gpu(result: RunResult) -> bool:
    return result.status is Status.NEEDS_GPU or bool(_ASKS_FOR_GPU.search(result.skip_reason))


def _most_telling(row: Row) -> RunResult:
    # What stops a test once it has its devices says more than its asking for them.
    results = [result for result in row.values() if not result.wants_more_devices] or list(row.values())
    # At small counts a skip only asks for more devices.
    if all(result.status is Status.SKIPPED for result in results):
        return results[-1]
    ranked = sorted(results, key=lambda result: not result.gap)
    return min(ranked, key=lambda result: _TELLING.index(result.status) if result.status in _TELLING else 9)
