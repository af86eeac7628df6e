"""Runs pytest entries in probe processes, side by side."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from bot.analysis.cache import Folder
from bot.analysis.codebase import Codebase
from bot.policy import Policy
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.protocol import Capabilities, Capability
from bot.run.gpus import Gpus
from bot.run.interpreter import Interpreter
from bot.run.limits import with_capabilities
from bot.run.plan import Task, edited_first, plan, pytest_entries
from bot.run.requests import Budget, Mode, RunRequest, requests_for
from bot.run.results import Grid, Run, entry_id
from bot.run.retries import Retries
from bot.run.scheduler import Priority, Scheduler
from bot.run.speedups import Speedup
from bot.run.speedups.batch import Batch
from bot.run.speedups.cache.outcomes import OutcomeCache
from bot.run.speedups.imports_ahead import guess_imports
from bot.run.task_runner import BatchState, Sweep, TaskRunner
from bot.run.topology import Topology
from bot.run.workspace import Workspace

SHARE_FOR_REPLAY = 0.1
# No machine has this many by default, so finding them shows that they were set.
SELF_TEST_TOPOLOGY = Topology(3)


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
    ) -> None:
        self._interpreter, self._policy, self._progress, self._gpus = interpreter, policy, progress, gpus
        # Real GPUs may differ from day to day, and their driver may not survive a fork.
        speedups &= ~(Speedup.CACHE | Speedup.FORK_PER_COUNT) if gpus else speedups
        self._speedups = speedups & ~Speedup.PRELOAD if gpus and gpus.platform.is_real_gpu else speedups
        self._cache: OutcomeCache | None = None
        self._self_tests: dict[str, Future[Capabilities]] = {}
        self._interrupted = threading.Event()

    def run(self, requests: Sequence[RunRequest], budget: Budget) -> Grid:
        if requests[0].mode is not Mode.SURVEY:
            return self._sweep(requests, budget, budget.title)
        commit, entries = requests[0].commit, pytest_entries(requests)
        topologies = sorted({each.topology for each in requests})
        known, due, cache = Grid(), entries, None
        # Only the working tree's results are kept.
        if (
            Speedup.CACHE in self._speedups
            and type(commit) is Codebase
            and (folder := Folder.of_user(os.environ))
        ):
            cache = self._cache = OutcomeCache(folder, commit, self._interpreter.python, self._policy)
            known, due = cache.recall(entries, topologies)
        first = requests_for(edited_first(due), dict.fromkeys(topologies), commit, Mode.SURVEY)
        grid = self._sweep(
            first, budget, budget.title, skip={test for run in known.runs.values() for test in run.tests}
        )
        grid.update(known)
        retries = Retries(grid, entries, commit, self._interpreter.without_gpus)
        retries.run(lambda title, requests, plain: self._sweep(requests, budget, title, plain=plain))
        if cache:
            cache.remember(grid, due, retries.unusual)
        return grid

    def discard(self, tests: Collection[str]) -> None:
        if self._cache:
            self._cache.forget(tests)

    def _sweep(
        self,
        requests: Sequence[RunRequest],
        budget: Budget,
        title: str,
        skip: Set[str] = frozenset(),
        plain: bool = False,
    ) -> Grid:
        """Runs the requests, less the tests in `skip`. `plain` leaves only the shared import on."""
        grid = Grid({each.topology: Run() for each in requests})
        if not requests:
            return grid
        batches, commit, is_isolated = plan(requests), requests[0].commit, requests[0].mode is Mode.ISOLATED
        speedups = (
            self._speedups & (Speedup.PRELOAD | Speedup.CACHE) if plain or is_isolated else self._speedups
        )
        sweep = Sweep(
            self._interpreter,
            commit.shared(Workspace),
            self._policy,
            self._gpus,
            give_up=lambda: self._interrupted.is_set() or time.monotonic() > budget.end,
            replay_by=budget.end - SHARE_FOR_REPLAY * budget.seconds,
        )
        preloads = self._interpreter.preloads
        for tasks in batches if Speedup.PRELOAD in speedups else ():
            if paths := [entry.path for entry in tasks[0].entries if entry.path not in preloads]:
                preloads.update(dict.fromkeys(paths, guess_imports(commit, paths)))
        progress = _ProgressLine(title, sum(map(len, batches)), self._progress)

        def run(place: int, tasks: Sequence[Task]) -> dict[Topology, Run]:
            files = {entry.path for entry in tasks[0].entries}
            known = frozenset(test for test in skip if entry_id(test) in files)
            tasks = [replace(task, skip=known, speedups=speedups) for task in tasks]
            # A process that waits would keep its real GPUs.
            priority = None if self._gpus else Priority(scheduler, place)
            runs = Batch(sweep, tasks, partial(progress.add, tests=1), priority).run(
                partial(scheduler.submit, place)
            )
            progress.add(tasks=len(tasks))
            return runs

        # While one batch waits for its first process, another has the other cores.
        width, first = 1 if is_isolated else cores(), batches[0][0]
        with (
            ThreadPoolExecutor(width) as processes,
            ThreadPoolExecutor(width) as leaders,
            ThreadPoolExecutor(1) as tester,
        ):
            scheduler = Scheduler(processes)
            try:
                results = leaders.map(run, range(len(batches)), batches)
                # The first process has one core to itself while it collects, and the self-test takes another.
                guessed = preloads[first.entries[0].path].modules if first.entries[0].path in preloads else ()
                self._start_self_tests(guessed, first, sweep, tester)
                for runs in results:
                    grid.update(Grid(runs))
                self._add_self_tests(grid, first, sweep, tester)
            except BaseException:
                self._interrupted.set()
                raise
        return grid

    def _start_self_tests(
        self, modules: Iterable[str], like: Task, sweep: Sweep, pool: ThreadPoolExecutor
    ) -> None:
        """Has each framework tested once in a review. On real GPUs, only devices are read back."""
        for name in (
            (FRAMEWORKS.keys() & modules) - self._self_tests.keys() if not sweep.platform.is_real_gpu else ()
        ):
            task = Task(like.entries[:1], SELF_TEST_TOPOLOGY, self_test=name)
            own = replace(sweep, gpus=None, give_up=self._interrupted.is_set)
            self._self_tests[name] = pool.submit(_self_test, own, task)

    def _add_self_tests(self, grid: Grid, like: Task, sweep: Sweep, pool: ThreadPoolExecutor) -> None:
        self._start_self_tests(
            {c.framework for result in grid.results for c in result.capabilities}, like, sweep, pool
        )
        tested = {name: future.result() for name, future in self._self_tests.items()}
        for results in (each for run in grid.runs.values() for each in (run.tests, run.files)):
            for name, result in results.items():
                found = [each.joined(tested.get(each.framework)) for each in result.capabilities]
                if any(each.lacking for each in found):
                    results[name] = with_capabilities(result, found)


def _self_test(sweep: Sweep, task: Task) -> Capabilities:
    runner = TaskRunner(sweep, task, BatchState(), bool)
    why = runner.run().files[task.entries[0].path].why
    found = runner.capabilities.get(task.self_test)
    unfinished = Capabilities(
        task.self_test, "", frozenset(Capability), (f"the self-test did not finish: {why}",)
    )
    return found if found and found.self_tested else unfinished


class _ProgressLine:
    def __init__(self, title: str, total: int, show: Callable[[str], None]) -> None:
        self._title, self._total, self._show, self._lock = title, total, show, threading.Lock()
        self._tasks = self._tests = 0
        self.add()

    def add(self, tasks: int = 0, tests: int = 0) -> None:
        with self._lock:
            self._tasks, self._tests = self._tasks + tasks, self._tests + tests
            self._show(f"{self._title}: {self._tasks} of {self._total} runs done, {self._tests} results")
