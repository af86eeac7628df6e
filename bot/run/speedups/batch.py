"""Runs the same files on several topologies, doing once what does not depend on the count.

The first process collects the tests and is forked for the others, and a detection pass finds the tests that
never learn the count. With both speed-ups off, each task simply runs by itself.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from bot.model import Status
from bot.run.launch_modes import run_in_all_modes
from bot.run.plan import Task
from bot.run.results import Run, RunResult
from bot.run.scheduler import Priority
from bot.run.speedups import Speedup
from bot.run.speedups.detection import Detection
from bot.run.task_runner import BatchState, Sweep, TaskRunner
from bot.run.topology import Topology

# With fewer, a detection pass costs what it could save.
MIN_COUNTS_TO_DETECT = 3
QUICK_SECONDS = 5
# One more process at most doubles a test's time.
SAFE_SHARE_OF_TIMEOUT = 0.25
Submit = Callable[[Callable[[], Run]], Future[Run]]


class Batch:
    def __init__(
        self,
        sweep: Sweep,
        tasks: Sequence[Task],
        on_result: Callable[[], object],
        priority: Priority | None,
        is_alone: bool,
    ) -> None:
        """`is_alone` says that no other batch has use for the cores."""
        self._is_alone = is_alone
        self._sweep, self._tasks, self._on_result, self._state = sweep, tasks, on_result, BatchState(priority)
        speedups, writes = tasks[0].speedups, tasks[0].entries[0].path in sweep.interpreter.writers
        is_whole = all(task.only is None for task in tasks)
        self._detects = (
            Speedup.COUNT_INDEPENDENT in speedups and len(tasks) >= MIN_COUNTS_TO_DETECT and is_whole
        )
        self._forks = Speedup.FORK_PER_COUNT in speedups and len(tasks) > 1 and not writes
        # The results that stand for every count, and whether they are all there is.
        self._independent, self._is_all_independent = Run(), False
        # The tests that the detection pass stopped as they asked for the count.
        self._stopped: set[str] = set()
        # The first task's results, if its detection pass went on as a plain run.
        self._plain: Run | None = None

    def run(self, submit: Submit) -> dict[Topology, Run]:
        with ExitStack() as held:
            # Then the counts need not wait for the detection pass to end.
            if self._is_alone and self._detects:
                file = held.enter_context(self._sweep.interpreter.scratch()) / "detected"
                self._state.detection = held.enter_context(closing(Detection(file)))
            runs = self._run_all(submit)
        if self._independent.tests and any(map(self._needs_an_earlier_test, runs[0].tests.items())):
            tasks = [
                replace(each, speedups=each.speedups & ~Speedup.COUNT_INDEPENDENT) for each in self._tasks
            ]
            return Batch(self._sweep, tasks, self._on_result, self._state.priority, self._is_alone).run(
                submit
            )
        for run in runs:
            # At a count, such a test may find in a cache or a global what an earlier one has asked for.
            for test in self._stopped & run.tests.keys():
                run.tests[test] = replace(run.tests[test], count_was_asked=True)
            run.update(self._independent)
        return {task.topology: run for task, run in zip(self._tasks, runs, strict=True)}

    def _needs_an_earlier_test(self, ended: tuple[str, RunResult]) -> bool:
        """Whether it was skipped before the line that it had got to in the detection pass, at that count."""
        test, result = ended
        return test in self._stopped and result.status is Status.SKIPPED and not result.count_was_asked

    @property
    def _is_followed(self) -> bool:
        return bool(self._state.detection and self._state.detection.is_followed)

    def _run_all(self, submit: Submit) -> list[Run]:
        first = submit(self._run_first)
        if self._detects or self._forks:
            self._state.others_may_start.wait()
        futures = [] if self._is_followed else [first]
        futures += [submit(partial(self._run, task)) for task in self._tasks[len(futures) :]]
        try:
            # The last run would have the machine to itself. If no test is near its timeout, it goes early.
            is_early = self._forks and self._is_quick(futures[0]) and self._state.server
            early = self._run(self._tasks[-1]) if is_early and futures[-1].cancel() else None
        finally:
            wait([future for future in (first, *futures) if not future.cancelled()])
            if self._state.server:
                self._state.server.close()
        first.result()
        return [early if early and future.cancelled() else future.result() for future in futures]

    def _is_quick(self, first: Future[Run]) -> bool:
        if wait([first], QUICK_SECONDS).done:
            return True
        if not self._is_alone or first.exception():
            return False
        slowest = max((each.seconds for each in first.result().tests.values()), default=0)
        return slowest < SAFE_SHARE_OF_TIMEOUT * self._sweep.policy.test_timeout

    def _run_first(self) -> Run:
        task = self._tasks[0]
        simulate = {entry.path not in self._sweep.interpreter.without_gpus for entry in task.entries}
        try:
            if self._detects and len(simulate) == 1:
                self._detect(
                    replace(task, simulate_gpus=simulate.pop(), detects=True, serves_forks=self._forks)
                )
                self._state.others_may_start.set()
            if self._is_followed:
                return Run()
            return self._run(replace(task, serves_forks=self._forks and not self._detects))
        finally:
            self._state.others_may_start.set()

    def _detect(self, task: Task) -> None:
        runner = TaskRunner(self._sweep, task, self._state, self._on_result)
        try:
            run = runner.run()
            if runner.was_detection_pass:
                self._keep_independent(run, task, runner.is_count_unknown)
            else:
                self._plain = run
        finally:
            if self._state.detection:
                self._state.detection.end(self._independent.tests)

    def _keep_independent(self, run: Run, task: Task, is_count_unknown: bool) -> None:
        tests = {test: result for test, result in run.tests.items() if result.count_independent}
        self._stopped = {test for test, result in run.tests.items() if result.count_was_asked}
        is_all = is_count_unknown and run.defined.keys() <= tests.keys() | task.skip
        self._is_all_independent = is_all and not any(result.wants_launcher for result in run.files.values())
        self._independent = (
            run if self._is_all_independent else Run(tests, {}, run.defined, {}, run.dependencies)
        )

    def _run(self, task: Task) -> Run:
        def run_part(part: Task) -> Run:
            if self._plain and task.topology == self._tasks[0].topology and not part.as_ranks:
                return self._plain
            return TaskRunner(self._sweep, part, self._state, self._on_result).run()

        if self._is_all_independent:
            return Run()
        task = replace(task, skip=task.skip | self._independent.tests.keys())
        return run_in_all_modes(task, self._sweep.interpreter.without_gpus, run_part)
