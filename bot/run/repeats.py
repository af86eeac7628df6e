"""Has one device repeat the first steps that a test or script made on several."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from bot.model import Status
from bot.probe.names import is_test_code
from bot.probe.protocol import OwnPace, TrainingJob
from bot.run.results import Grid, Row, RunResult, passing
from bot.run.topology import Topology, telling
from bot.run.training import Ranks, Training

ALONE = Topology(1)
# Runs these tests on a topology.
Sweep = Callable[[Sequence[str], Topology, TrainingJob], Grid]


def folder_of(kept: Path, topology: Topology) -> str:
    """Gives the folder in which the ranks of that topology leave their weights and data."""
    return str(kept / str(topology))


def is_judged(result: RunResult, is_script: bool) -> bool:
    """A test that steps several optimizers by itself compares models of its own, in a way of its own."""
    steps = result.training.first.steps if result.training else ()
    is_tests = any(is_test_code(at.path) for step in steps for at in step.frames[-1:])
    return bool(result.training) and (is_script or not is_tests or not any(each.optimizer for each in steps))


@dataclass(frozen=True)
class Repeats:
    """Changes the grid in place."""

    grid: Grid
    scripts: frozenset[str]
    kept: Path
    sweep: Sweep
    # By test, its result on one device in this or an earlier sweep of the commit.
    alone: dict[str, RunResult]
    with_noise: bool

    def run(self, width: int) -> None:
        rows = {test: self.grid.row(test) for test in self.grid.defined}
        self.alone.update({test: row[ALONE] for test, row in rows.items() if ALONE in row})
        due = [(test, on) for test, row in rows.items() for on in self._topologies(test, row)]
        if unknown := sorted({test for test, _ in due} - self.alone.keys()):
            own = self.sweep(unknown, ALONE, TrainingJob(folder_of(self.kept, ALONE)))
            self.alone.update({test: each for test in unknown for each in own.row(test).values()})
        with ThreadPoolExecutor(width) as pool:
            topologies = sorted({on for _, on in due}, reverse=True)
            tests = ([test for test, own in due if own == on] for on in topologies)
            list(pool.map(self._repeat, topologies, tests))

    def _topologies(self, test: str, row: Row) -> Iterator[Topology]:
        """Each layout, one count, and the largest or hosts if they may show more than those."""
        trained = [
            on
            for on in passing(row)
            if (training := row[on].training)
            and training.size == on.devices > 1
            and not (on.saved_on or row[on].reused)
            and (on.hosts == 1 or _is_sharded_and_copied(training))
            and is_judged(row[on], test in self.scripts)
        ]
        yield from (on for on in trained if on.axes or on.hosts > 1)
        if counts := [on.devices for on in trained if on.is_plain]:
            usual, largest = Topology(telling(counts)), Topology(max(counts))
            yield usual
            if any(measure(row[largest]) > measure(row[usual]) for measure in (_axes_used, _has_one_sample)):
                yield largest

    def _repeat(self, topology: Topology, tests: Sequence[str]) -> None:
        results = self.grid.runs[topology].tests
        found = {test: each for test in tests if (each := results[test].training)}
        found = {test: replace(each, why=self._why_not(test, each)) for test, each in found.items()}
        job = TrainingJob(folder_of(self.kept, topology))
        unsteady = [test for test, each in found.items() if not each.why and not _is_steady(each.ranks)]
        for test, (ranks, why) in self._run(unsteady, topology, replace(job, is_steady=True)).items():
            why = why if ranks else f"without dropout and BatchNorm {why}"
            found[test] = replace(found[test], steady=ranks, why=why)
        for is_steady in (False, True):
            due = [test for test, each in found.items() if not each.why and (test in unsteady) == is_steady]
            job = replace(job, is_steady=is_steady, paces={test: _pace(self.alone[test]) for test in due})
            for test, (ranks, why) in self._run(due, ALONE, job).items():
                why = why if ranks else f"on one device, given the data of all, {why}"
                found[test] = replace(found[test], repeated=ranks, why=why)
            for test, (ranks, _) in self._run(
                due * self.with_noise, ALONE, replace(job, is_nudged=True)
            ).items():
                found[test] = replace(found[test], nudged=ranks)
        results.update({test: replace(results[test], training=each) for test, each in found.items()})

    def _why_not(self, test: str, training: Training) -> str:
        alone = self.alone.get(test)
        # Only an optimizer has rates. A compiled step needs nothing from a run of its own.
        is_compiled = not any(each.rates for each in training.first.steps)
        size = alone.training.size if alone and alone.training else int(is_compiled)
        if not alone or alone.status is not Status.PASSED or size != 1:
            return "it does not train on one device"
        return _why(training.ranks)

    def _run(
        self, tests: Sequence[str], topology: Topology, job: TrainingJob
    ) -> Mapping[str, tuple[Ranks, str]]:
        """Gives for each test the ranks' training, and why it is of no use if it is of none."""
        grid = self.sweep(tests, topology, job) if tests else Grid()
        return {test: _outcome(grid.row(test).get(topology)) for test in tests}


def _axes_used(result: RunResult) -> int:
    """Counts the axes with several devices: of changed code's meshes, or of weights' shards and copies."""
    assert result.training
    named = {name for each in result.reached for name, size in each.axes if size > 1}
    return max(len(named), 1 + _is_sharded_and_copied(result.training))


def _is_sharded_and_copied(training: Training) -> bool:
    """As when weights are sharded within each host, and copied across hosts."""
    ranks = training.ranks.values()
    return 1 < len({tuple(each.share for each in own.setup.weights.values()) for own in ranks}) < len(ranks)


def _has_one_sample(result: RunResult) -> bool:
    """`squeeze`, a variance and broadcasting all go wrong only on a batch of one."""
    assert result.training
    return any(each.has_one_sample for each in result.training.first.steps[:1])


def _outcome(result: RunResult | None) -> tuple[Ranks, str]:
    if result and result.training:
        ranks = result.training.ranks
        return ranks, "" if all(each.steps for each in ranks.values()) else _why(ranks)
    said = result and (result.failure.summary if result.failure else result.why)
    return {}, f"it made no update{f': {said}' if said else ''}"


def _why(ranks: Ranks) -> str:
    return next(filter(None, (each.setup.why for each in ranks.values())), "")


def _is_steady(ranks: Ranks) -> bool:
    return all(each.setup.is_steady for each in ranks.values())


def _pace(alone: RunResult) -> OwnPace:
    if not alone.training:
        return OwnPace("", [], [])
    own = alone.training.first
    return OwnPace(
        own.setup.loader, [each.batches for each in own.steps], [each.passes for each in own.steps]
    )
