"""Plans which test files share a process, and in which order they and the counts run."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from bot.probe.protocol import FileSelection, Launch
from bot.run.requests import Mode, RunRequest
from bot.run.results import entry_id
from bot.run.speedups import Speedup
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry, ScriptEntry

# Few enough that a budget leaves near files checked at every count rather than all files at one.
FILES_PER_PROCESS = 6
# Fewer are not worth collecting their file twice.
MIN_TESTS_TO_PUT_OFF = 8
MIN_PATIENCE_SECONDS = 30
# Simulated devices share the cores, so a sound test may take this many times longer for each one.
SLOWDOWN_PER_DEVICE = 10


@dataclass(frozen=True)
class Task:
    """Some test files on one topology."""

    entries: tuple[PytestEntry, ...]
    topology: Topology
    # The test ids to run, or None for all that the entries select; and those whose results are known.
    only: frozenset[str] | None = None
    skip: frozenset[str] = frozenset()
    record: bool = False
    replay: bool = False
    unequal_data: bool = False
    # Its tests run as their entries' variations say.
    varies: bool = True
    simulate_gpus: bool = True
    launch: Launch = ""
    resized_from: int = 0
    speedups: Speedup = Speedup.PRELOAD
    # It is to serve forks for the other counts; it is the detection pass.
    serves_forks: bool = False
    detects: bool = False
    # It runs no test, but the self-test of this framework.
    self_test: str = ""

    @property
    def script(self) -> ScriptEntry | None:
        return self.entries[0] if isinstance(self.entries[0], ScriptEntry) and not self.self_test else None

    @property
    def as_ranks(self) -> bool:
        """Whether pytest itself runs in several processes."""
        return bool(self.launch) and not self.script

    def narrowed(self, tests: Collection[str]) -> "Task":
        files = set(map(entry_id, tests))
        return replace(
            self, entries=tuple(each for each in self.entries if each.path in files), only=frozenset(tests)
        )


def file_selection(entry: PytestEntry) -> FileSelection:
    return FileSelection(
        list(entry.names), [(each.start, each.stop) for each in entry.unaffected], entry.inverted
    )


def _put_off(entry: PytestEntry) -> tuple[range, ...]:
    spared = set(entry.unaffected)
    return tuple(each for each in entry.later if each not in spared)


def is_split(entry: PytestEntry) -> bool:
    return len(_put_off(entry)) >= MIN_TESTS_TO_PUT_OFF


def telling_first(entries: Sequence[PytestEntry]) -> list[PytestEntry]:
    """Splits each long file in two, so that the tests which can wait do so for the others of all files."""
    first = [
        replace(e, unaffected=(*e.unaffected, *_put_off(e) * is_split(e)), distance=0)
        for e in entries
        if not e.distance or e.later
    ]
    rest = [replace(e, unaffected=_put_off(e), inverted=True, distance=1) for e in entries if is_split(e)]
    return [*first, *rest, *(e for e in entries if e.distance and not e.later)]


def pytest_entries(requests: Iterable[RunRequest]) -> list[PytestEntry]:
    return list(dict.fromkeys(each.entry for each in requests if isinstance(each.entry, PytestEntry)))


def plan(requests: Sequence[RunRequest], apart: Collection[str] = ()) -> list[list[Task]]:
    """Gives batches of tasks. The tasks of a batch have the same files. `apart` is as in `batched`."""
    asked = {(each.entry, each.topology): each.tests for each in requests}
    mode = requests[0].mode
    as_written = mode in (Mode.SURVEY, Mode.RECORDED)
    # The smallest is the baseline. The largest comes last, when it is known what the smallest skipped.
    order = sorted({each.topology for each in requests})
    # An odd count is mostly a probe count, where a failure is no finding.
    order[1:-1] = sorted(order[1:-1], key=lambda each: (each.devices % 2, -each.devices))
    batches = defaultdict(list)
    for files in batched(pytest_entries(requests), apart):
        for topology in order:
            if due := tuple(entry for entry in files if (entry, topology) in asked):
                ids = [tests for entry in due if (tests := asked[entry, topology]) is not None]
                only = frozenset().union(*ids) if ids else None
                can_compare = topology.is_plain if isinstance(due[0], ScriptEntry) else topology.hosts == 1
                record = as_written or (can_compare and mode in (Mode.VARIED, Mode.UNEQUAL))
                replay = as_written and topology.is_plain and topology in (order[0], order[-1])
                task = Task(due, topology, only, record=record, replay=replay, varies=not as_written)
                batches[due].append(replace(task, unequal_data=mode is Mode.UNEQUAL))
    return list(batches.values())


def batched(entries: Sequence[PytestEntry], apart: Collection[str] = ()) -> list[list[PytestEntry]]:
    """Groups files of one folder, which share their conftest.py and cannot clash in their module names.

    The files in `apart` are grouped only with each other.
    """
    batches: list[list[PytestEntry]] = []
    filling: dict[tuple[int, bool, str, bool], list[PytestEntry]] = {}
    for entry in entries:
        # A script has its process to itself.
        place = entry.path if isinstance(entry, ScriptEntry) else posixpath.dirname(entry.path)
        key = (entry.distance, entry.inverted, place, entry.path in apart)
        if key not in filling or len(filling[key]) == FILES_PER_PROCESS:
            filling[key] = []
            batches.append(filling[key])
        filling[key].append(entry)
    return batches


def patience(baseline_seconds: float | None, count: int, timeout: float) -> float:
    """Gives the seconds that a test may take, by what it took at the smallest count."""
    if baseline_seconds is None:
        return timeout
    return min(timeout, max(MIN_PATIENCE_SECONDS, baseline_seconds * count * SLOWDOWN_PER_DEVICE))
