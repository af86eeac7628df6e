"""Runs test files and scripts in probe processes, side by side."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain

from bot.analysis.cache import Folder
from bot.analysis.codebase import Codebase, EditedCodebase
from bot.model import STOPPED, Status, counted
from bot.policy import Policy
from bot.probe.protocol import TrainingJob
from bot.run.collector import OUT_OF_TIME
from bot.run.gpus import Gpus
from bot.run.interpreter import Interpreter
from bot.run.packages import own_packages
from bot.run.plan import Task, plan, pytest_entries, telling_first
from bot.run.repeats import ALONE, Repeats, folder_of
from bot.run.requests import Budget, Mode, RunRequest, Watched, carry_out, requests_for
from bot.run.results import Grid, Run, RunResult, entry_id
from bot.run.retries import Retries
from bot.run.scheduler import Priority, Scheduler
from bot.run.self_tests import SelfTests
from bot.run.speedups import Speedup
from bot.run.speedups.batch import Batch
from bot.run.speedups.cache.outcomes import OutcomeCache
from bot.run.speedups.imports_ahead import asks_count_on_import, guess_imports
from bot.run.speedups.preload import PreloadSpec
from bot.run.task_runner import Sweep
from bot.run.topology import Topology
from bot.run.workspace import Workspace
from bot.selection.entries import ScriptEntry

SHARE_FOR_REPLAY = 0.1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class PytestRunner:
    def __init__(
        self,
        interpreter: Interpreter,
        policy: Policy,
        progress: Callable[[str], None],
        gpus: Gpus | None,
        speedups: Speedup,
        stopped: threading.Event,
    ) -> None:
        self._interpreter, self._policy, self._progress, self._gpus = interpreter, policy, progress, gpus
        # Real GPUs may differ from day to day, and their driver may not survive a fork.
        speedups &= ~(Speedup.CACHE | Speedup.FORK_PER_COUNT) if gpus else speedups
        self._speedups = speedups & ~Speedup.PRELOAD if gpus and gpus.platform.is_real_gpu else speedups
        self._alone: dict[Codebase, dict[str, RunResult]] = defaultdict(dict)
        self._passes: dict[Mode, dict[tuple[str, Topology], float]] = defaultdict(dict)
        self._cache: OutcomeCache | None = None
        self._self_tests, self._stopped = SelfTests(), stopped

    def run(self, requests: Sequence[RunRequest], budget: Budget) -> Grid:
        mode, commit, entries = requests[0].mode, requests[0].commit, pytest_entries(requests)
        # Tracking what results depend on is no shortcut, and the cache needs it of a retry too.
        safe, watched = self._speedups & (Speedup.PRELOAD | Speedup.CACHE), requests[0].watched
        if mode is Mode.TRAINING or (mode is Mode.VARIED and not requests[0].nudged):
            return self._with_training(requests, budget)
        if mode is Mode.UNEQUAL_GRADIENTS:
            return self._sweep(
                requests, budget, self._speedups, training=lambda on: TrainingJob("", is_unequal=True)
            )
        if mode is not Mode.SURVEY:
            return self._sweep(
                requests, budget, safe if mode is Mode.ISOLATED else self._speedups, watched=watched
            )
        topologies = sorted({each.topology for each in requests})
        cache = self._cache_of(commit, watched)
        known, due = cache.recall(entries, topologies) if cache else (Grid(), entries)
        first = requests_for(telling_first(due), dict.fromkeys(topologies), commit, mode)
        first = [replace(each, watched=watched) for each in first]
        empty = Grid({on: Run() for on in topologies})
        grid = self._with_training(first, budget, known.tests) if first else empty
        grid.update(known)
        self._alone[commit].update(known.runs[ALONE].tests if ALONE in known.runs else {})
        retries = Retries(grid, entries, commit, self._interpreter.without_gpus)
        unusual = carry_out(retries.plan(), partial(self._sweep, speedups=safe, watched=watched), budget)
        if cache and not self._stopped.is_set():
            cache.remember(grid, due, unusual)
        return grid

    def _with_training(
        self, requests: Sequence[RunRequest], budget: Budget, skip: Set[str] = frozenset()
    ) -> Grid:
        """Sweeps, and has one device repeat the training that was seen. Real GPUs are not spent on that."""
        commit, watched, with_noise = requests[0].commit, requests[0].watched, bool(requests[0].nudged)
        if self._gpus or not self._policy.compare_training:
            return self._sweep(requests, budget, self._speedups, skip, watched)
        entries = {each.id: each for each in pytest_entries(requests)}.values()

        def sweep(tests: Sequence[str], topology: Topology, job: TrainingJob) -> Grid:
            due = requests_for(entries, {topology: tests}, commit, Mode.PLAIN)
            return self._sweep(due, budget, self._speedups, training=lambda on: job)

        with self._interpreter.scratch() as kept:
            grid = self._sweep(
                requests, budget, self._speedups, skip, watched, lambda on: TrainingJob(folder_of(kept, on))
            )
            scripts = frozenset(each.test for each in entries if isinstance(each, ScriptEntry))
            Repeats(grid, scripts, kept, sweep, self._alone[commit], with_noise).run(cores())
        return grid

    def discard(self, tests: Collection[str]) -> None:
        if self._cache:
            self._cache.forget(tests)

    def _cache_of(self, commit: Codebase, watched: Watched) -> OutcomeCache | None:
        """Only the working tree's results are kept."""
        folder = Folder.of_user(os.environ)
        if not folder or Speedup.CACHE not in self._speedups or type(commit) is not Codebase:
            return None
        self._cache = OutcomeCache(folder, commit, self._interpreter.python, self._policy, watched)
        return self._cache

    def _sweep(
        self,
        requests: Sequence[RunRequest],
        budget: Budget,
        speedups: Speedup,
        skip: Set[str] = frozenset(),
        watched: Watched | None = None,
        training: Callable[[Topology], TrainingJob | None] = lambda topology: None,
    ) -> Grid:
        grid = Grid({each.topology: Run() for each in requests})
        if not requests:
            return grid
        commit, preloads = requests[0].commit, self._interpreter.preloads
        surveyed = pytest_entries(requests) if requests[0].mode is Mode.SURVEY else ()
        # Such a file would send the tests of all others in its process to every count.
        batches = plan(requests, {each.path for each in surveyed if asks_count_on_import(commit, each.path)})
        for tasks in batches if Speedup.PRELOAD in speedups else ():
            if new := {entry.path: entry.file for entry in tasks[0].entries if entry.path not in preloads}:
                preloads.update(dict.fromkeys(new, guess_imports(commit, [*filter(None, new.values())])))
        workspace, first = commit.shared(Workspace), batches[0][0].entries[0]
        points, passes = defaultdict(list), self._passes[requests[0].mode]
        for point in chain.from_iterable((watched or {}).values()):
            points[point.place.path].append((point.place.line, point.column, point.is_branch))
        untimed = Sweep(
            self._interpreter,
            workspace,
            self._policy,
            self._gpus,
            give_up=lambda: STOPPED * self._stopped.is_set(),
            packages=lambda project: commit.shared(own_packages, project),
            watched=points,
            nudged=sorted(requests[0].nudged),
            training=training,
            earlier_passes=passes if isinstance(commit, EditedCodebase) else {},
        )
        sweep = replace(
            untimed,
            give_up=lambda: untimed.give_up() or OUT_OF_TIME * (time.monotonic() > budget.end),
            replay_by=budget.end - SHARE_FOR_REPLAY * budget.seconds,
            on_result=budget.on_result if requests[0].mode is Mode.SURVEY else None,
        )
        progress = _ProgressLine(budget.title, sum(map(len, batches)), self._progress)

        def run(place: int, tasks: Sequence[Task]) -> Grid:
            files = {entry.path for entry in tasks[0].entries}
            known = frozenset(test for test in skip if entry_id(test) in files)
            # These two need pytest to collect the same tests, in one process, for every count.
            is_usual = not tasks[0].script and not any(each.variations for each in tasks[0].entries)
            is_usual &= all(task.topology.is_plain for task in tasks)
            own = speedups if is_usual else speedups & ~(Speedup.FORK_PER_COUNT | Speedup.COUNT_INDEPENDENT)
            tasks = [replace(task, skip=known, speedups=own) for task in tasks]
            # A process that waits would keep its real GPUs.
            priority = None if self._gpus else Priority(scheduler, place)
            batch = Batch(sweep, tasks, partial(progress.add, tests=1), priority, is_alone=len(batches) == 1)
            runs = batch.run(partial(scheduler.submit, place))
            progress.add(tasks=len(tasks))
            return Grid(runs)

        # While one batch waits for its first process, another has the other cores.
        width = 1 if requests[0].mode is Mode.ISOLATED else cores()
        with ThreadPoolExecutor(width) as processes, ThreadPoolExecutor(width) as leaders:
            scheduler = Scheduler(processes)
            try:
                results = leaders.map(run, range(len(batches)), batches)
                # The first process leaves a core free while it collects.
                self._self_tests.start(preloads.get(first.path, PreloadSpec()).modules, untimed, first)
                for each in results:
                    # Of a file that runs in two parts, the first tells why it did not load.
                    earlier = Grid({on: Run(files={**run.files}) for on, run in grid.runs.items()})
                    grid.update(each)
                    grid.update(earlier)
                self._self_tests.apply_to(grid, untimed, first)
            except BaseException:
                self._stopped.set()
                raise
        for on, own in grid.runs.items():
            for test in (test for test, each in own.tests.items() if each.status is Status.PASSED):
                passes[test, on] = max(own.tests[test].seconds, passes.get((test, on), 0))
        return grid


class _ProgressLine:
    def __init__(self, title: str | None, total: int, show: Callable[[str], None]) -> None:
        self._title, self._total, self._show, self._lock = title, total, show, threading.Lock()
        self._tasks = self._tests = 0
        self.add()

    def add(self, tasks: int = 0, tests: int = 0) -> None:
        with self._lock:
            self._tasks, self._tests = self._tasks + tasks, self._tests + tests
            if self._title is not None:
                results = counted(self._tests, "result")
                self._show(f"{self._title}: {self._tasks} of {self._total} runs done, {results}")
