"""Picks out, while a sweep goes on, the tests that have passed on few devices and failed on more."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from bot.model import Status
from bot.run.requests import Budget
from bot.run.results import Grid, Run, passing
from bot.run.topology import Topology

# A shorter sweep does better to finish first.
QUIET_SECONDS = 10
# Each takes a core from the sweep, and the sweep's own confirmation repeats it unless a size did not divide.
MAX_ROUNDS = 3
# Most of a round is the project's import, so it takes along the tests that fail alike in close succession.
GATHER_SECONDS = 3
MAX_TESTS_PER_CAUSE = 4


@contextmanager
def following_failures(
    counted: Collection[Topology], seconds: float, look_into: Callable[[Grid, Budget], None]
) -> Iterator[Callable[[Grid], None]]:
    """Gives the function to call with new results. `look_into` runs in a thread, and is cut off on exit."""
    grid, budget = Grid(), Budget(None, seconds)
    # The first tests that failed for each cause.
    failed: dict[object, list[str]] = defaultdict(list)
    news, is_over = threading.Condition(), False

    def take(results: Grid) -> None:
        with news:
            grid.update(results)
            for test in results.tests:
                if cause := _cause(grid, test, counted):
                    failed[cause] = [*dict.fromkeys([*failed[cause], test])][:MAX_TESTS_PER_CAUSE]
            news.notify()

    def follow() -> None:
        tried: set[object] = set()

        def due() -> dict[object, list[str]]:
            return {cause: tests for cause, tests in failed.items() if cause not in tried}

        def has_more_than(known: dict[object, list[str]]) -> bool:
            return is_over or any(failed[cause] != tests for cause, tests in known.items())

        with news:
            news.wait_for(lambda: is_over, QUIET_SECONDS)
        for _ in range(MAX_ROUNDS):
            with news:
                news.wait_for(lambda: is_over or due())
                gathered = due()
                while news.wait_for(partial(has_more_than, gathered), GATHER_SECONDS) and not is_over:
                    gathered = {cause: failed[cause] for cause in gathered}
                if is_over:
                    return
                tried.update(tests := due())
                own = _only(grid, [*chain.from_iterable(tests.values())])
            look_into(own, budget)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield take
    finally:
        with news:
            is_over, budget.end = True, 0
            news.notify()
        thread.join()


def _cause(grid: Grid, test: str, counted: Collection[Topology]) -> object:
    """A timeout is left to the end, as the sweep may be what made the test slow."""
    row = grid.row(test)
    for passed in passing(row)[:1]:
        for topology, result in row.items():
            if (
                topology > passed
                and topology in counted
                and result.status is Status.FAILED
                and result.failure
            ):
                return result.failure.name, result.failure.frames[-1:]
    return None


def _only(grid: Grid, tests: Collection[str]) -> Grid:
    return Grid(
        {
            topology: Run(
                tests={test: run.tests[test] for test in tests if test in run.tests},
                defined={test: run.defined[test] for test in tests if test in run.defined},
            )
            for topology, run in grid.runs.items()
        }
    )
