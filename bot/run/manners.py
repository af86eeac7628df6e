"""A test may have to run in another manner: with pytest as every rank, or with no simulated CUDA."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from bot.model import Status
from bot.run.plan import Task
from bot.run.results import Result, Run, file_of


def run_in_all_manners(task: Task, without_cuda: Collection[str], run: Callable[[Task], Run]) -> Run:
    """`without_cuda` holds test ids and paths."""
    done = Run()
    for part in _by_cuda(task, without_cuda):
        plain = run(part)
        done.update(plain)
        for launched in _launched(part, plain):
            _adopt(done, run(launched), task.count)
    return done


def _by_cuda(task: Task, without_cuda: Collection[str]) -> Iterator[Task]:
    hidden = [test for test in task.only or () if test in without_cuda or file_of(test) in without_cuda]
    for cuda, tests in ((True, set(task.only or ()).difference(hidden)), (False, hidden)):
        if task.only is None:
            targets = tuple(target for target in task.targets if cuda != (target.path in without_cuda))
            yield from [replace(task, targets=targets, cuda=cuda)] if targets else ()
        elif tests:
            yield replace(task.narrowed(tests), cuda=cuda)


def _launched(task: Task, plain: Run) -> Iterator[Task]:
    def wishing(results: Mapping[str, Result]) -> list[str]:
        """Not those that start ranks themselves, or have been the one rank that there is."""
        is_done = task.count == 1
        return [
            name
            for name, result in results.items()
            if result.wants_launcher
            and max(result.ranks, default=1) == 1
            and not (is_done and result.status is Status.PASSED)
        ]

    files, tests = wishing(plain.files), wishing(plain.tests)
    if files:
        yield replace(task, targets=tuple(each for each in task.targets if each.path in files), launched=True)
    if tests:
        yield replace(task.narrowed(tests), launched=True)


def _adopt(done: Run, launched: Run, count: int) -> None:
    for path in {*map(file_of, launched.tests)} & done.files.keys():
        del done.files[path]
    # A test that makes its own world of one, whatever the launcher says, would only meet its own copies.
    alone = {
        test: done.tests[test]
        for test, result in launched.tests.items()
        if test in done.tests and result.ranks and count not in result.ranks
    }
    done.update(launched)
    done.tests.update(alone)
