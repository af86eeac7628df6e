"""Runs a task in each way that its tests need: with no simulated GPUs, or with pytest as every rank."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from bot.model import Status
from bot.run.plan import Task
from bot.run.results import Run, RunResult, entry_id


def run_in_all_modes(task: Task, without_gpus: Collection[str], run: Callable[[Task], Run]) -> Run:
    """`without_gpus` holds test ids and paths."""
    done = Run()
    for part in _split_by_gpus(task, without_gpus):
        plain = run(part)
        done.update(plain)
        for as_ranks in _as_ranks(part, plain):
            _merge(done, run(as_ranks), task.topology.devices)
    return done


def _split_by_gpus(task: Task, without_gpus: Collection[str]) -> Iterator[Task]:
    hidden = [test for test in task.only or () if test in without_gpus or entry_id(test) in without_gpus]
    for simulate, tests in ((True, set(task.only or ()).difference(hidden)), (False, hidden)):
        if task.only is None:
            entries = tuple(entry for entry in task.entries if simulate != (entry.path in without_gpus))
            yield from [replace(task, entries=entries, simulate_gpus=simulate)] if entries else ()
        elif tests:
            yield replace(task.narrowed(tests), simulate_gpus=simulate)


def _as_ranks(task: Task, plain: Run) -> Iterator[Task]:
    def wanting(results: Mapping[str, RunResult]) -> list[str]:
        """Leaves out tests that start ranks themselves, or have been the one rank that there is."""
        return [
            name
            for name, result in results.items()
            if result.wants_launcher
            and max(result.ranks, default=1) == 1
            and not (task.topology.devices == 1 and result.status is Status.PASSED)
        ]

    if files := wanting(plain.files):
        yield replace(task, entries=tuple(each for each in task.entries if each.path in files), as_ranks=True)
    if tests := wanting(plain.tests):
        yield replace(task.narrowed(tests), as_ranks=True)


def _merge(done: Run, as_ranks: Run, count: int) -> None:
    for path in {*map(entry_id, as_ranks.tests)} & done.files.keys():
        del done.files[path]
    # A test that makes its own world of one, whatever the launcher says, would only meet its own copies.
    alone = {
        test: done.tests[test]
        for test, result in as_ranks.tests.items()
        if test in done.tests and result.ranks and count not in result.ranks
    }
    done.update(as_ranks)
    done.tests.update(alone)
