"""The executor that runs entries on this machine."""

import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from bot.policy import Policy
from bot.run.command import CommandRunner
from bot.run.gpus import Gpus
from bot.run.interpreter import Interpreter
from bot.run.pytest import PytestRunner
from bot.run.requests import Budget, RunRequest
from bot.run.results import Grid, Run
from bot.run.speedups import Speedup
from bot.selection.entries import CommandEntry, Entry, PytestEntry


class LocalExecutor:
    """Hands each request to the runner for its kind of entry. On exit, no process or scratch file is left."""

    def __init__(
        self,
        python: Path,
        policy: Policy,
        progress: Callable[[str], None],
        gpus: Gpus | None = None,
        deadline: float = math.inf,
        started: Interpreter | None = None,
        speedups: Speedup | None = None,
    ) -> None:
        """Commands stop at `deadline`, by the wall clock. `started` is used if it is this interpreter."""
        self.gpus, self._resources = gpus, ExitStack()
        if not started or started.python != python:
            started = self._resources.enter_context(Interpreter(python))
        if speedups is None:
            speedups = ~Speedup(0) if policy.shortcuts else Speedup.PRELOAD
        policy = gpus.narrow(policy) if gpus else policy
        self._stopped = threading.Event()
        self._pytest = PytestRunner(started, policy, progress, gpus, speedups, self._stopped)

        def is_late() -> bool:
            return self.is_stopped or time.time() > deadline

        self._runners: dict[type[Entry], Callable[[Sequence[RunRequest], Budget], Grid]] = {
            PytestEntry: self._pytest.run,
            CommandEntry: CommandRunner(python, policy.env, progress, gpus, is_late, self._resources).run,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def stop(self) -> None:
        """Ends what runs. Later requests get results that say so. It may be called by a signal handler."""
        self._stopped.set()

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def run(self, requests: Sequence[RunRequest], budget: Budget) -> Grid:
        grid = Grid({each.topology: Run() for each in requests})
        for kind, run in self._runners.items():
            if due := [each for each in requests if isinstance(each.entry, kind)]:
                grid.update(run(due, budget))
        return grid

    def discard(self, tests: Collection[str]) -> None:
        self._pytest.discard(tests)
