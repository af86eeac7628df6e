"""Has each framework's adapter test its own hooks, once in a review, and applies what that shows."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from bot.model import Status
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.protocol import Capabilities, Capability
from bot.run.plan import Task
from bot.run.results import Grid, RunResult
from bot.run.task_runner import BatchState, Sweep, TaskRunner
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry

# No machine has this many by default, so finding them shows that they were set.
TOPOLOGY = Topology(3)


class SelfTests:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._started: dict[str, Future[Capabilities]] = {}

    def start(self, modules: Iterable[str], sweep: Sweep, entry: PytestEntry) -> None:
        """Tests the frameworks among these modules, in the entry's environment, unless on real GPUs."""
        if not sweep.platform.is_real_gpu:
            for name in (FRAMEWORKS.keys() & modules) - self._started.keys():
                task = Task((entry,), TOPOLOGY, self_test=name)
                self._started[name] = self._pool.submit(_run, replace(sweep, gpus=None), task)

    def apply_to(self, grid: Grid, sweep: Sweep, entry: PytestEntry) -> None:
        self.start({each.framework for result in grid.results for each in result.capabilities}, sweep, entry)
        tested = {name: future.result() for name, future in self._started.items()}
        for results in (each for run in grid.runs.values() for each in (run.tests, run.files)):
            for name, result in results.items():
                found = tuple(each.joined(tested.get(each.framework)) for each in result.capabilities)
                if any(each.lacking for each in found):
                    results[name] = unless_unproven(replace(result, capabilities=found))


def unless_unproven(result: RunResult) -> RunResult:
    """Takes a pass back if, for want of a hook, nothing shows that it was on the devices asked for."""
    needed = set() if result.backends else {Capability.COUNT}
    needed |= {Capability.COUNT, Capability.COUNT_QUERIES} if result.count_independent else set()
    for each in result.capabilities:
        if result.status is Status.PASSED and each.lacking & needed:
            why = f"the device count is not known on {FRAMEWORKS[each.framework].name} {each.version}"
            return replace(result, status=Status.NOT_RUN, why=why, gap=True)
    return result


def _run(sweep: Sweep, task: Task) -> Capabilities:
    runner = TaskRunner(sweep, task, BatchState(), bool)
    why = f"the self-test did not finish: {runner.run().files[task.entries[0].path].why}"
    found = runner.capabilities.get(task.self_test)
    if found and found.self_tested:
        return found
    return Capabilities(task.self_test, "", frozenset(Capability), (why,))
