"""Runs a task in each way that its tests need: with no simulated GPUs, as every rank, or varied."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from bot.model import Location, Status
from bot.probe.protocol import Launch
from bot.run.plan import Task, file_selection
from bot.run.results import Run, RunResult, entry_id


def run_in_all_modes(task: Task, without_gpus: Collection[str], run: Callable[[Task], Run]) -> Run:
    """`without_gpus` holds test ids and paths."""
    if script := task.script:
        is_per_host = task.topology.hosts > 1 and not script.script.line.launcher
        launch: Launch = "processes" if is_per_host else ""
        return run(replace(task, launch=launch, simulate_gpus=script.test not in without_gpus))
    done, varied = Run(), _varied(task)
    ids = {test for tests in varied.values() for test in tests}
    rest = replace(task, skip=task.skip | ids) if task.only is None else task.narrowed(task.only - ids)
    for part in _split_by_gpus(rest, without_gpus) if task.topology.hosts == 1 else ():
        plain = run(part)
        done.update(plain)
        for as_ranks in _as_ranks(part, plain):
            _merge(done, run(as_ranks), task.topology.devices)
    for (launch, size), tests in varied.items():
        done.update(run(replace(task.narrowed(tests), launch=launch, resized_from=size)))
    return done


def _varied(task: Task) -> dict[tuple[Launch, int], list[str]]:
    """Groups the tests that run as a variation says."""
    found = defaultdict(list)
    for entry in task.entries if task.varies else ():
        for each in entry.variations:
            test = f"{entry.path}::{each.name}"
            is_selected = (
                file_selection(entry).selects(test, Location("", 0))
                if task.only is None
                else test in task.only
            )
            if (
                is_selected
                and each.is_on_hosts == (task.topology.hosts > 1)
                and task.topology.devices > each.resized_from
            ):
                found[each.launch, each.resized_from].append(test)
    return found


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
        yield replace(
            task, entries=tuple(each for each in task.entries if each.path in files), launch="ranks"
        )
    workers = {test for test, result in plain.tests.items() if result.wants_workers}
    if tests := [test for test in wanting(plain.tests) if test not in workers]:
        yield replace(task.narrowed(tests), launch="ranks")
    if tests := [test for test in wanting(plain.tests) if test in workers]:
        yield replace(task.narrowed(tests), launch="workers")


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
