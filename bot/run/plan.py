"""Which files run together, at which count, in which order."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from bot.probe.job import FileJob
from bot.run.results import file_of
from bot.selection.entries import PytestEntry

# Few enough that a budget leaves near files checked at every count rather than all files at one.
FILES_PER_PROCESS = 6
# Fewer are not worth collecting their file twice.
MIN_TESTS_TO_PUT_OFF = 8
MIN_PATIENCE_SECONDS = 30
# Simulated devices share the cores, so a sound test may take this many times longer for each one.
SLOWDOWN_PER_DEVICE = 10


@dataclass(frozen=True)
class Task:
    targets: tuple[PytestEntry, ...]
    count: int
    only: frozenset[str] | None
    record: bool
    replay: bool
    # Whether PyTorch is shown simulated CUDA devices, and whether pytest runs as every rank.
    cuda: bool = True
    launched: bool = False
    # Tests whose results are known.
    skip: frozenset[str] = frozenset()
    shortcuts: bool = True
    # It is to leave a template for the other counts; it is to find the tests that never meet the count.
    offers: bool = False
    scouts: bool = False

    def narrowed(self, tests: Collection[str]) -> "Task":
        files = set(map(file_of, tests))
        return replace(
            self, targets=tuple(each for each in self.targets if each.path in files), only=frozenset(tests)
        )


def file_job(target: PytestEntry) -> FileJob:
    unaffected = [(each.start, each.stop) for each in target.unaffected]
    return FileJob(names=list(target.names), unaffected=unaffected, inverted=target.inverted)


def is_split(target: PytestEntry) -> bool:
    return len(target.unedited) >= MIN_TESTS_TO_PUT_OFF


def edited_first(targets: Sequence[PytestEntry]) -> list[PytestEntry]:
    """The rest of a long file waits for all edited tests, which are mostly at the end of theirs."""
    near = [replace(t, unaffected=t.unedited) if is_split(t) else t for t in targets if not t.distance]
    rest = [replace(t, unaffected=t.unedited, inverted=True, distance=1) for t in targets if is_split(t)]
    return [*near, *rest, *(target for target in targets if target.distance)]


def plan(
    targets: Sequence[PytestEntry], tests: Mapping[int, Collection[str] | None], record: bool
) -> list[list[Task]]:
    """The tasks of each batch have the same files."""
    # The smallest count is the baseline. The largest comes last, when it is known what the smallest skipped.
    counts = sorted(tests)
    # An odd count is mostly a probe, where a failure is no finding.
    counts[1:-1] = sorted(counts[1:-1], key=lambda count: (count % 2, -count))
    batches = defaultdict(list)
    for files in batched(targets):
        for count in counts:
            task = Task(tuple(files), count, None, record, replay=record and count in (counts[0], counts[-1]))
            only = tests[count]
            if (task := task if only is None else task.narrowed(only)).targets:
                batches[task.targets].append(task)
    return list(batches.values())


def batched(targets: Sequence[PytestEntry]) -> list[list[PytestEntry]]:
    """Files of one folder share their config and conftest.py, and cannot clash in their module names."""
    batches: list[list[PytestEntry]] = []
    filling: dict[tuple[int, bool, str], list[PytestEntry]] = {}
    for target in targets:
        key = (target.distance, target.inverted, posixpath.dirname(target.path))
        if key not in filling or len(filling[key]) == FILES_PER_PROCESS:
            filling[key] = []
            batches.append(filling[key])
        filling[key].append(target)
    return batches


def patience(baseline_seconds: float | None, count: int, timeout: float) -> float:
    if baseline_seconds is None:
        return timeout
    return min(timeout, max(MIN_PATIENCE_SECONDS, baseline_seconds * count * SLOWDOWN_PER_DEVICE))
