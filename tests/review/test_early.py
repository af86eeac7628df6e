"""Findings are told before the review ends."""

import io
import sys
import time
from pathlib import Path

import pytest

from bot.cli import progress
from bot.fixes.finder import FixFinder
from bot.model import Status
from bot.policy import Policy
from bot.render import early
from bot.review import review
from bot.run import first_failures
from bot.run.executor import LocalExecutor
from bot.run.failure import Failure, FailureKind
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import Topology, plain
from bot.selection.change import read_change
from tests.service.canned import FINDING
from tests.standin import wait_until

TESTS = """
    import os, time
    def count(): return int(os.environ["XLA_FLAGS"][-1])
    def test_muted():
        assert count() < 4  # ranksweep: ignore[fails-at-scale]
    def test_bug():
        assert count() < 4
    def test_long():
        while count() == 4 and not os.path.exists(os.environ["TOLD"]):
            time.sleep(0.02)
"""


def reviewed_and_told(repo, tmp_path, monkeypatch, tests):
    monkeypatch.setattr(first_failures, "QUIET_SECONDS", 0)
    monkeypatch.setattr(first_failures, "GATHER_SECONDS", 0)
    repo.git("switch", "-qc", "change")
    repo.commit({"test_it.py": tests})
    env = {"TOLD": str(tmp_path / "told"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    policy, told = Policy(counts=(1, 4), probe_counts=(), fix_budget=0, env=env), []

    def announce(findings):
        told.extend(findings)
        if findings:
            (tmp_path / "told").touch()

    with LocalExecutor(Path(sys.executable), policy, len) as executor:
        report = review(
            read_change(repo.root, repo.root, [], "main", policy), policy, executor, announce=announce
        )
    return report, told


def test_a_confirmed_failure_is_told_while_the_sweep_goes_on(repo, tmp_path, monkeypatch):
    report, told = reviewed_and_told(repo, tmp_path, monkeypatch, TESTS)
    assert [each.tests for each in report.findings] == [("test_it.py::test_bug",)]
    assert told == [*report.findings] * 2
    assert report.tests[-1].outcomes == {1: "passed", 4: "passed"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "is_repeated"), [("size 1 is not divisible by 4", False), ("the port is in use", True)]
)
def test_only_a_failure_that_load_can_cause_is_confirmed_again_after_the_sweep(
    repo, tmp_path, monkeypatch, error, is_repeated
):
    bug = f"""if count() == 4:
            if os.path.exists(os.environ["TOLD"]):
                open(os.environ["TOLD"] + "-again", "w").close()
            raise ValueError({error!r})
"""
    report, _ = reviewed_and_told(repo, tmp_path, monkeypatch, TESTS.replace("assert count() < 4\n", bug))
    assert [each.tests for each in report.findings] == [("test_it.py::test_bug",)]
    assert (tmp_path / "told-again").exists() == is_repeated


@pytest.mark.parametrize("worded", [early.as_text, early.as_json])
def test_a_long_check_prints_each_finding_once_and_no_note(monkeypatch, worded):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.05)
    log, note = io.StringIO(), FINDING.model_copy(update={"level": "note", "line": 99, "tests": ()})
    with progress.Progress(log, worded) as shown:
        shown.announce([type(note).model_validate(dict(note)), FINDING, FINDING])
        wait_until(log.getvalue, "the finding")
    assert log.getvalue() == worded(FINDING) + "\n"


def test_a_short_check_prints_none():
    log = io.StringIO()
    with progress.Progress(log, early.as_text) as shown:
        shown.announce([FINDING])
    assert not log.getvalue()


def test_a_round_takes_along_the_first_few_tests_that_fail_alike(monkeypatch):
    monkeypatch.setattr(first_failures, "QUIET_SECONDS", 0)
    monkeypatch.setattr(first_failures, "GATHER_SECONDS", 0.5)
    tests, rounds = [f"test_it.py::test_{n}" for n in range(first_failures.MAX_TESTS_PER_CAUSE + 1)], []
    failed = RunResult(status=Status.FAILED, failure=Failure(FailureKind.RAISED))
    with first_failures.following_failures(plain([1, 4]), 60, lambda grid, _: rounds.append(grid)) as take:
        for count, result in ((1, RunResult(status=Status.PASSED)), (4, failed)):
            for test in tests:
                take(Grid({Topology(count): Run({test: result})}))
                time.sleep(0.01)
        wait_until(lambda: rounds, "the round")
    assert [list(each.runs[Topology(4)].tests) for each in rounds] == [tests[:-1]]


def test_an_error_of_our_own_in_the_fix_search_loses_no_finding(repo, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(FixFinder, "with_fixes", lambda *_: {}["edit"])
    report, _ = reviewed_and_told(repo, tmp_path, monkeypatch, TESTS.partition("    def test_long")[0])
    assert (report.verdict, [each.line for each in report.findings]) == ("failed", [6])
    assert [(each.what, each.gap) for each in report.unchecked] == [("causes and fixes", False)]
    assert "KeyError: 'edit'" in caplog.text
