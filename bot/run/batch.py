"""The tasks that run the same files at different counts, and what the first of them saves the others."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from bot.run.manners import run_in_all_manners
from bot.run.plan import Task
from bot.run.results import Result, Run
from bot.run.runner import Common, Runner, Stage
from bot.run.turns import Turn

# With fewer, a scout costs what it could save.
MIN_COUNTS_TO_SCOUT = 3
QUICK_SECONDS = 5


class Batch:
    def __init__(
        self,
        stage: Stage,
        tasks: Sequence[Task],
        give_up: Callable[[], bool],
        on_result: Callable[[], None],
        turn: Turn | None = None,
    ) -> None:
        self._stage, self._tasks, self._give_up, self._on_result = stage, tasks, give_up, on_result
        first = tasks[0]
        shares = first.shortcuts and len(tasks) > 1
        self._scouts = shares and len(tasks) >= MIN_COUNTS_TO_SCOUT and all(t.only is None for t in tasks)
        # A real GPU's driver may not survive a fork.
        self._offers = shares and not stage.gpus and first.targets[0].path not in stage.interpreter.writers
        self._common = Common(turn=turn)
        # What the scout found to be the same at every count, and whether that is all there is.
        self._blind, self._is_all_blind = Run(), False
        self._plain: Run | None = None

    def run(self, submit: Callable[[Callable[[], Run]], Future[Run]]) -> dict[int, Run]:
        futures = [submit(self._run_first)]
        if self._scouts or self._offers:
            self._common.others_may_start.wait()
        futures += [submit(partial(self._run, task)) for task in self._tasks[1:]]
        try:
            # The last run would have the machine to itself. If runs are too short to time out, it goes early.
            is_quick = self._offers and wait(futures[:1], QUICK_SECONDS).done and self._common.template
            early = self._run(self._tasks[-1]) if is_quick and futures[-1].cancel() else None
        finally:
            wait([future for future in futures if not future.cancelled()])
            if self._common.template:
                self._common.template.close()
        runs = (early if early and future.cancelled() else future.result() for future in futures)
        return {task.count: run for task, run in zip(self._tasks, runs, strict=True)}

    def _run_first(self) -> Run:
        task = self._tasks[0]
        hidden = self._stage.interpreter.without_cuda
        cuda = {target.path not in hidden for target in task.targets}
        try:
            if self._scouts and len(cuda) == 1:
                self._scout(replace(task, cuda=cuda.pop(), scouts=True, offers=self._offers))
                self._common.others_may_start.set()
            return self._run(replace(task, offers=self._offers and not self._scouts))
        finally:
            self._common.others_may_start.set()

    def _scout(self, task: Task) -> None:
        runner = Runner(self._stage, task, self._common, self._give_up, self._on_result)
        run = runner.run()
        if not runner.has_scouted:
            self._plain = run
            return
        tests = {test: result for test, result in run.tests.items() if result.blind}
        self._is_all_blind = runner.is_count_unknown and run.defined.keys() <= tests.keys() | task.skip
        self._is_all_blind &= not any(result.wants_launcher for result in run.files.values())
        self._blind = run if self._is_all_blind else Run(tests, defined=run.defined, usages=run.usages)

    def _run(self, task: Task) -> Run:
        def run_part(part: Task) -> Run:
            if self._plain and task.count == self._tasks[0].count and not part.launched:
                return self._plain
            return Runner(self._stage, part, self._common, self._give_up, self._on_result).run()

        run = Run()
        if not self._is_all_blind:
            task = replace(task, skip=task.skip | self._blind.tests.keys())
            run = run_in_all_manners(task, self._stage.interpreter.without_cuda, run_part)
        run.update(replace(self._blind, tests={t: _at(r, task.count) for t, r in self._blind.tests.items()}))
        return run


def _at(result: Result, count: int) -> Result:
    return result.model_copy(update={"devices": count}) if result.devices else result
