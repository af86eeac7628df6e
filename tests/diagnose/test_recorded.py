"""Whole reviews on recorded results, with no process started. `--snapshot-update` records them anew."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from bot.analysis.codebase import BaseCodebase
from bot.diagnose.reach import functions_to_watch, points_of
from bot.model import Level, Location, Status, Verdict
from bot.policy import CONFIG_PATH, Policy, parse_policy
from bot.review import review
from bot.run.executor import LocalExecutor
from bot.run.requests import Budget, Mode, requests_for
from bot.run.results import Grid, Run, RunResult, not_run, passing
from bot.run.topology import Topology, plain
from bot.selection.change import read_change
from tests.conftest import CASES, case_repo

RECORDING = TypeAdapter(dict[int, tuple[dict[str, RunResult], dict[str, Location]]])
PASSED = RunResult(status=Status.PASSED)


class Recorded:
    """An executor that answers from one sweep. `rerun` and `base` may change later results."""

    gpus, is_stopped = None, False

    def __init__(self, grid, rerun=None, base=None):
        self.grid, self.rerun, self.base = grid, rerun, base
        self.modes, self.discarded = [], set()

    def run(self, requests, budget):
        self.modes.append(requests[0].mode)
        if requests[0].mode is Mode.SURVEY:
            return self.grid
        answer, other = Grid(), self.base if isinstance(requests[0].commit, BaseCodebase) else self.rerun
        for request in requests:
            first = self.grid.runs[request.topology]
            tests = {test: first.tests[test] for test in request.tests if test in first.tests}
            tests = {
                test: other(result, len(self.modes)) if other else result for test, result in tests.items()
            }
            answer.update(Grid({request.topology: Run(tests, {}, first.defined)}))
        return answer

    def discard(self, tests):
        self.discarded |= tests


class Case:
    def __init__(self, folder, name, update):
        self.repo, file = case_repo(folder, name), Path(__file__).with_name("recorded") / f"{name}.json"
        config = self.repo.root / CONFIG_PATH
        own = parse_policy(config.read_bytes()).model_dump() if config.exists() else {}
        self.policy = Policy.model_validate(own | {"counts": CASES[name], "fix_budget": 0})
        if update:
            file.write_bytes(RECORDING.dump_json(self._record(), exclude_defaults=True) + b"\n")
        runs = RECORDING.validate_json(file.read_bytes()).items()
        self.grid = Grid({Topology(count): Run(tests, {}, defined) for count, (tests, defined) in runs})

    def change(self):
        return read_change(self.repo.root, self.repo.root, ["."], "main", self.policy)

    def _record(self):
        change, everywhere = self.change(), dict.fromkeys(plain(self.policy.all_counts))
        with LocalExecutor(Path(sys.executable), self.policy, bool) as executor:
            requests = requests_for(change.selection.entries, everywhere, change.head, Mode.SURVEY)
            watched = points_of(functions_to_watch(change, self.policy))
            runs = executor.run(
                [replace(each, watched=watched) for each in requests], Budget("", 600)
            ).runs.items()
        return {on.devices: (run.tests, run.defined) for on, run in runs}

    def review(self, **answers):
        self.executor = Recorded(self.grid, **answers)
        return review(self.change(), self.policy, self.executor)


@pytest.fixture(scope="module")
def case(request, tmp_path_factory):
    update = request.config.option.update_snapshots
    return lambda name, record=False: Case(tmp_path_factory.mktemp(name), name, update and record)


@pytest.fixture(scope="module")
def old(case):
    """The project `loud`, whose tests are on the base commit too."""
    loud = case("loud")
    loud.repo.git("branch", "-f", "main")
    loud.repo.commit({"README.md": ""})
    return loud


def reproduced(report):
    return [finding for finding in report.findings if finding.tests]


@pytest.mark.parametrize("name", ["loud", "ranks"])
def test_recorded_results_give_the_report_that_running_gives(case, pinned, name):
    assert pinned(name, case(name, record=True).review()).verdict is Verdict.FAILED


def test_only_what_may_be_chance_is_rerun_more_than_once(old):
    old.review()
    assert old.executor.modes == [Mode.SURVEY, Mode.ISOLATED, *[Mode.PLAIN] * 3, Mode.PLAIN]


def test_a_failure_that_passes_alone_is_flaky_and_is_not_kept(old):
    failing = {test for finding in old.review().findings for test in finding.tests}
    report = old.review(rerun=lambda result, call: PASSED)
    assert reproduced(report) == []
    assert {item.what for item in report.unchecked if item.why.startswith("flaky")} >= failing
    assert old.executor.discarded >= {test for test in failing if passing(old.grid.row(test))}


def test_an_assertion_that_holds_in_the_last_round_is_flaky(old):
    report = old.review(rerun=lambda result, call: PASSED if call == 5 else result)
    assert {finding.kind for finding in reproduced(report)} == {"indivisible"}


def test_a_rerun_that_gets_no_time_leaves_a_gap(old):
    report = old.review(rerun=lambda result, call: not_run("the time budget ran out"))
    assert (reproduced(report), report.verdict) == ([], Verdict.PARTLY_CHECKED)
    assert report.unchecked[-1].why.endswith("could not be confirmed: the time budget ran out")


def another_error(result, call):
    return replace(result, failure=replace(result.failure, type="OSError"))


@pytest.mark.parametrize(
    ("base", "level", "introduced"),
    [
        (None, Level.NOTE, False),
        (lambda result, call: PASSED, Level.ERROR, True),
        (another_error, Level.ERROR, True),
        (lambda result, call: not_run("a dependency is missing"), Level.ERROR, None),
    ],
    ids=["fails alike", "passes", "fails otherwise", "cannot run"],
)
def test_the_base_decides_the_level(old, base, level, introduced):
    assert {(each.level, each.introduced) for each in reproduced(old.review(base=base))} == {
        (level, introduced)
    }
