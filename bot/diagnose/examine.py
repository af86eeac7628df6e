"""Detects evidence in a sweep's results, and sums up what the sweep has shown."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Evidence, NotChecked
from bot.diagnose.hash_seeds import with_hint_on_sets
from bot.diagnose.judges import JUDGES
from bot.diagnose.siblings import with_sibling
from bot.diagnose.variations import on_spawned_hosts
from bot.diagnose.widening import on_widened_mesh
from bot.model import Location, Status
from bot.run.results import Grid, family, passing
from bot.run.topology import Topology
from bot.selection.entries import Entry
from bot.selection.history import SeenTest


@dataclass(frozen=True)
class Examined:
    """Some entries' results, with the evidence that was confirmed in them and what they leave open."""

    entries: Sequence[Entry]
    # The counts that they were to run at, whether or not there are as many GPUs.
    counts: Sequence[int]
    grid: Grid
    evidence: Sequence[Evidence]
    unchecked: Sequence[NotChecked]
    # How many tests the results can speak for.
    checked: int


def detect(
    grid: Grid, entries: Sequence[Entry], counted: Collection[Topology], head: Codebase
) -> list[Evidence]:
    by_id = {entry.id: entry for entry in entries}
    found = [each for judge in JUDGES for each in judge.detect(grid, by_id, counted)]
    failing = failing_tests([each for each in found if not each.needs_sound_base])
    unexpected = (each for each in found if each.test in failing or not each.is_expected(grid, head))
    explained = (on_spawned_hosts(on_widened_mesh(each, grid), grid) for each in unexpected)
    return [with_hint_on_sets(with_sibling(each, grid)) for each in explained]


def failing_tests(evidence: Sequence[Evidence]) -> set[str]:
    return {each.test for each in evidence if each.failure}


def unconfirmed_failures(
    grid: Grid, counted: Collection[Topology], confirmed: Sequence[Evidence]
) -> set[str]:
    """Gives the tests that failed above a topology on which they pass, and were not seen to do so again."""
    rows = ((test, grid.row(test)) for test in grid.defined.keys() - failing_tests(confirmed))
    return {
        test
        for test, row in rows
        for passed in passing(row)[:1]
        if any(result.status.is_failure and on > passed and on in counted for on, result in row.items())
    }


def seen_tests(grid: Grid) -> dict[SeenTest, set[Location]]:
    """Gives the functions that each test function has run in its passes."""
    passes = defaultdict(list)
    for topology, run in grid.runs.items():
        for test, result in run.tests.items():
            if result.status is Status.PASSED:
                is_on_several = max((*result.ranks, result.devices_asked_for(topology))) > 1
                passes[family(test)].append((is_on_several, result))
    return {
        SeenTest(
            not any(several for several, _ in own), round(sum(each.seconds for _, each in own), 2), test
        ): {at for _, each in own for at in each.ran}
        for test, own in passes.items()
    }
