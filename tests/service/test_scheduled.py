"""The scheduled sweep of the default branch, and its issue."""

import asyncio
import time
from dataclasses import replace

import pytest

from bot.github.breakage import follow
from bot.model import Report, SweptTest, Unchecked
from bot.policy import parse_policy
from bot.service.backlog import release_backlog
from bot.service.local import run_review
from tests.service.canned import FINDING, reporting
from tests.service.conftest import FAST, FOR_REAL_REVIEWS, Service
from tests.service.lane.site import Site, finish
from tests.service.projects import BASE, CONFIG, DOCS, FAILS_ON_TWO
from tests.standin import wait_until
from tests.standin.actions import Actions
from tests.standin.issues import Issue

DAILY = "schedule: {every: day, budget: 77}\n"
TEST = "test_split.py::test_split"
ERROR = FINDING.model_copy(update={"tests": (TEST,), "source": "x // n", "failing_counts": (2,)})
PASSES = Report(
    verdict="passed", counts=[1, 2], tests=[SweptTest(id=TEST, outcomes={1: "passed", 2: "passed"})]
)
FAILS = Report(verdict="failed", counts=[1, 2], findings=[ERROR])
OUT_OF_TIME = Report(verdict="partly-checked", unchecked=[Unchecked(what=TEST, why="no time", gap=True)])


class Days:
    """A service whose days pass when the test says so."""

    def __init__(self, github, queue, reviewer, timing=FAST):
        self._days, self._timing = 0, replace(timing, scheduling=30)
        self.service = Service(
            github, replace(queue, clock=lambda: time.time() + self._days * 86_400), reviewer
        )

    def next(self, days=1):
        self.start(days)
        self.service.settle()

    def start(self, days=1):
        self.service.stop()
        self._days, before = self._days + days, {job.key for job in self.service.jobs}
        self.service.start(timing=self._timing)
        wait_until(
            lambda: {job.key for job in self.service.jobs} - before, "the day's look at the repository"
        )
        asyncio.run(release_backlog(self.service.queue, 0))


@pytest.fixture
def days(github, queue, canned):
    github.auth.permissions["issues"] = "write"
    days = Days(github, queue, canned)
    yield days
    days.service.stop()


def push(hosted, repo, files=None):
    hosted.set_branch("main", head := repo.commit(files))
    return head


def test_one_issue_says_what_is_broken_since_when_and_closes_when_all_is_well(days, hosted, repo, canned):
    hosted.issues.append(Issue(1, "A copy", "<!-- ranksweep sweep -->", author="stranger"))
    good = push(hosted, repo, {CONFIG: DAILY, **reporting(PASSES)})
    days.next()
    assert hosted.issues[1:] == []
    assert [(run.name, run.conclusion) for run in hosted.checks] == [("ranksweep (scheduled)", "success")]
    assert canned.asked[0].check.is_whole and parse_policy(canned.asked[0].check.config).budget == 77

    bad = push(hosted, repo, reporting(FAILS))
    days.next()
    newest = push(hosted, repo, reporting(OUT_OF_TIME))
    days.next()
    (issue,) = hosted.issues[1:]
    assert (issue.state, issue.title) == ("open", "ranksweep: 1 error on the default branch")
    assert f"since [{bad[:7]}]" in issue.body and f"/compare/{good}...{bad})" in issue.body
    assert "could not recheck it" in issue.body and newest[:12] in issue.body
    assert f"/issues/{issue.number})" in hosted.checks[-1].summary

    push(hosted, repo, reporting(PASSES))
    days.next()
    assert issue.state == "closed" and "split.py:4" not in issue.body

    push(hosted, repo, reporting(Report.could_not_check("the tests", "no wheel today")))
    days.next()
    assert (hosted.issues[1:], issue.state) == ([issue], "open") and "no wheel today" in issue.body


def test_nothing_is_swept_unless_configured_changed_and_due(days, hosted, repo, canned):
    days.next()
    assert canned.asked == []

    push(hosted, repo, {CONFIG: "schedule: {every: Week}"})
    days.next()
    days.next(7)
    assert len(canned.asked) == 1

    push(hosted, repo, DOCS)
    days.next()
    push(hosted, repo)
    days.next(6)
    assert len(canned.asked) == 2


def test_without_the_permission_no_repository_is_looked_at(github, service, hosted, repo):
    push(hosted, repo, {CONFIG: DAILY})
    service.restart(timing=replace(FAST, scheduling=0.2))
    with service.queue.writing() as db:
        db.exec_driver_sql("DELETE FROM chores")
    wait_until(lambda: github.calls.count("list_installations") > 2, "two more rounds")

    assert service.jobs == [] and "list_repositories" not in github.calls


def test_issue_that_a_person_closed_is_reopened_only_by_a_new_error(days, hosted, repo):
    first = push(hosted, repo, {CONFIG: DAILY, **reporting(FAILS)})
    days.next()
    (issue,) = hosted.issues
    issue.state = "closed"

    # Old jobs are deleted meanwhile, but not the last sweep.
    days.next(40)
    push(hosted, repo)
    days.next(40)
    wait_until(lambda: len(days.service.jobs) < 3, "old jobs to be deleted")
    assert issue.state == "closed" and f"since [{first[:7]}]" in issue.body and "or earlier" in issue.body

    other = ERROR.model_copy(update={"path": "other.py", "tests": ("test_other.py::test_it",)})
    push(hosted, repo, reporting(FAILS.model_copy(update={"findings": (ERROR, other)})))
    days.next()
    assert (issue.state, issue.title) == ("open", "ranksweep: 2 errors on the default branch")


def test_check_says_so_if_github_refuses_the_issue(github, days, hosted, repo):
    push(hosted, repo, {CONFIG: DAILY, **reporting(FAILS)})
    github.spoil("create_issue", status=410, message="Issues are disabled for this repo", times=9)

    days.next()

    assert "The issue could not be posted" in hosted.checks[0].summary


def test_error_keeps_its_first_commit_when_its_line_moves():
    first = follow((), PASSES.model_copy(update={"head": "a"}), FAILS, "b")
    moved = FAILS.model_copy(
        update={"findings": (ERROR.model_copy(update={"line": 40, "source": "y // n"}),)}
    )

    (now,) = follow(first, FAILS, moved, "c")

    assert (now.finding.line, now.absent_at, now.since) == (40, "a", "b")


def test_sweep_in_actions_asks_for_everything(github, days, repo):
    site = Site(github, repo)
    site.configure(executor="actions", schedule={"every": "day"})

    days.start()
    run = github.part(Actions).wait_for_run(1)
    run.created = days.service.queue.clock()
    finish(run, ERROR, platform="cpu")
    days.service.settle()

    assert (run.inputs["base"], run.inputs["also"]) == (run.inputs["head"], '["."]')
    assert "split.py:4" in site.hosted.issues[0].body


@pytest.mark.slow
def test_real_sweep_runs_tests_and_scripts_that_no_change_reaches(github, queue, hosted, repo):
    github.auth.permissions["issues"] = "write"
    config = BASE[CONFIG] + DAILY + "fix_budget: 0\nscripts: [{name: train, run: python -m json.tool --help}]"
    push(hosted, repo, {CONFIG: config, **FAILS_ON_TWO})
    push(hosted, repo, DOCS)
    days = Days(github, queue, run_review, FOR_REAL_REVIEWS)

    try:
        days.next()
    finally:
        days.service.stop()

    (issue,) = hosted.issues
    assert "tests/test_split.py:4" in issue.body
    assert "script:train" in str(days.service.jobs[0].outcome)
