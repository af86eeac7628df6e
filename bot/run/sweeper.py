"""Plans the probe processes of a sweep and runs them side by side."""

import os
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from bot.analysis.codebase import Codebase
from bot.policy import Policy
from bot.run.batch import Batch
from bot.run.gpus import Gpus
from bot.run.guesser import Guesser
from bot.run.interpreter import Interpreter
from bot.run.plan import Task, plan
from bot.run.results import Grid, Run, file_of
from bot.run.runner import Stage
from bot.run.turns import Turn, Turns
from bot.run.workspace import Workspace
from bot.selection.entries import PytestEntry

Progress = Callable[[str], None]
SHARE_FOR_REPLAY = 0.1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Sweeper:
    """Runs tests of one codebase. Everything that it runs shares one time budget."""

    def __init__(
        self,
        codebase: Codebase,
        python: Interpreter | Path,
        policy: Policy,
        progress: Progress,
        gpus: Gpus | None = None,
    ) -> None:
        """Sweepers that are given one `Interpreter` share its imports."""
        self._interpreter = python if isinstance(python, Interpreter) else Interpreter(python)
        self.without_cuda = self._interpreter.without_cuda
        self._codebase, self._policy, self._progress, self._gpus = codebase, policy, progress, gpus
        self._deadline: float | None = None
        self._interrupted = threading.Event()

    def sweep(
        self,
        title: str,
        targets: Sequence[PytestEntry],
        tests: Mapping[int, Collection[str] | None],
        *,
        record: bool = False,
        alone: bool = False,
        skip: Set[str] = frozenset(),
        shortcuts: bool = True,
    ) -> Grid:
        """Run, at each count of `tests`, those test ids or all that the targets select, less `skip`.

        `alone`, one process runs at a time and takes no shortcut.
        """
        grid = Grid({count: Run() for count in tests})
        batches = plan(targets, tests, record)
        if not batches:
            return grid
        self._deadline = self._deadline or time.monotonic() + self._policy.budget
        stage = self._stage
        self._guess_imports([tasks[0] for tasks in batches])
        tally = _Tally(title, sum(map(len, batches)), self._progress)
        shortcuts = shortcuts and self._policy.shortcuts and not alone

        def run(place: int, tasks: Sequence[Task]) -> dict[int, Run]:
            files = {target.path for target in tasks[0].targets}
            known = frozenset(test for test in skip if file_of(test) in files)
            tasks = [replace(task, skip=known, shortcuts=shortcuts) for task in tasks]
            # A process that waits would keep its real GPUs.
            turn = None if self._gpus else Turn(turns, place)
            batch = Batch(stage, tasks, self._out_of_time, partial(tally.add, tests=1), turn)
            runs = batch.run(partial(turns.submit, place))
            tally.add(tasks=len(tasks))
            return runs

        # While one batch waits for its first process, another has the other cores.
        width = 1 if alone else cores()
        with ThreadPoolExecutor(width) as processes, ThreadPoolExecutor(width) as leaders:
            turns = Turns(processes)
            try:
                for runs in leaders.map(run, range(len(batches)), batches):
                    grid.update(Grid(runs))
            except BaseException:
                self._interrupted.set()
                raise
        return grid

    @cached_property
    def _stage(self) -> Stage:
        by = (self._deadline or 0) - SHARE_FOR_REPLAY * self._policy.budget
        return Stage(self._interpreter, Workspace(self._codebase), self._policy, self._gpus, replay_by=by)

    def _guess_imports(self, tasks: Sequence[Task]) -> None:
        # A real GPU's driver may not survive a fork.
        if self._stage.platform.is_real_gpu:
            return
        guesser, warmths = Guesser(self._codebase), self._interpreter.warmths
        for task in tasks:
            if paths := [target.path for target in task.targets if target.path not in warmths]:
                warmths.update(dict.fromkeys(paths, guesser.guess(paths)))

    def _out_of_time(self) -> bool:
        return self._interrupted.is_set() or time.monotonic() > (self._deadline or 0)


@dataclass
class _Tally:
    title: str
    total: int
    progress: Progress
    tasks: int = 0
    tests: int = 0

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self.add()

    def add(self, tasks: int = 0, tests: int = 0) -> None:
        with self._lock:
            self.tasks += tasks
            self.tests += tests
            self.progress(f"{self.title}: {self.tasks} of {self.total} runs done, {self.tests} results")
