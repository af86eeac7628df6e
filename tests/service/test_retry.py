import math
from dataclasses import replace

import pytest

from bot.service.job import Job
from bot.service.retry import MAX_STRIKES, backoff
from bot.service.settings import Timing
from tests.service.canned import FAILING
from tests.service.lane.site import Site, finish
from tests.service.projects import DOCS
from tests.standin import wait_until
from tests.standin.actions import Actions
from tests.standin.api import OPERATIONS


def test_waits_grow_to_a_bound_and_come_on_top_of_what_github_asks():
    waits = [backoff(Job.model_construct(attempts=n), Timing(), asked=60) for n in (1, 2, 3, 5000)]

    assert waits == [65, 70, 80, 960]
    assert backoff(Job.model_construct(attempts=5, strikes=4), Timing(), strike=True) == 0


def test_losing_the_first_replies_of_every_call_changes_nothing(github, service, hosted, repo):
    for *_, handler in OPERATIONS:
        github.spoil(handler.__name__, applied=True, times=2)
    github.spoil("git")

    pull = hosted.open_pull(repo.commit(FAILING))
    service.settle()

    assert [(run.conclusion, len(run.annotations)) for run in pull.checks] == [("failure", 1)]
    assert len(pull.comments) == 1


def test_outage_while_publishing_does_not_run_the_review_again(github, service, hosted, repo, canned):
    outage = github.spoil("list_comments", status=429, headers={"retry-after": "0"}, times=8)

    assert hosted.open_pull(repo.commit(DOCS)).wait_for_check().conclusion == "success"
    assert (outage.times, len(canned.asked)) == (0, 1)


@pytest.mark.parametrize(
    ("operation", "status", "cause"),
    [
        ("git", 500, "git fetch failed"),
        ("get_permission", 403, "answered 403"),
        ("get_pull", 403, "answered 403"),
    ],
)
def test_lasting_failure_ends_on_the_check_and_rerun_recovers(
    github, service, hosted, repo, operation, status, cause
):
    fault = github.spoil(operation, status=status, times=math.inf)
    pull = hosted.open_pull(repo.commit(DOCS), fork=True)

    check = pull.wait_for_check()
    assert check.conclusion == "failure"
    assert cause in check.summary

    fault.times = 0
    pull.rerun()
    assert pull.wait_for_check(2).conclusion == "success"


def test_job_that_can_post_nothing_at_all_still_ends(github, service, hosted, repo):
    del github.auth.permissions["checks"]

    hosted.open_pull(repo.commit(DOCS))
    service.settle()

    assert hosted.checks == []


def test_locked_conversation_does_not_hold_up_the_check(service, hosted, repo):
    pull = hosted.open_pull(repo.commit(FAILING))
    pull.locked = True

    check = pull.wait_for_check()

    assert "The comment could not be posted" in check.summary
    assert len(check.annotations) == 1


def test_check_is_closed_however_long_github_refuses(github, service, hosted, repo):
    fault = github.spoil("update_check", status=403, times=4 * MAX_STRIKES)

    pull = hosted.open_pull(repo.commit(DOCS))
    service.settle()

    assert fault.times == 0
    assert [run.conclusion for run in pull.checks] == ["failure"]


def test_rate_limit_stops_its_installation_in_every_worker_and_no_other(github, service, hosted, repo):
    other = github.add_repository("other/project", repo.root)
    other.installation += 1
    github.spoil("get_pull", status=429, headers={"retry-after": "600"})
    hosted.open_pull(draft=True)
    wait_until(lambda: service.jobs[0].error, "the rate limit")
    service.restart()

    hosted.open_pull(draft=True)
    other.open_pull(draft=True)
    service.wait_for_stage(other.pulls[1], "done")

    assert [job.attempts for job in service.jobs if job.repository_id == hosted.id] == [1, 0]


def test_stopping_lets_a_call_finish_and_keeps_its_result(github, service, hosted, repo):
    github.spoil("get_pull", status=429, headers={"retry-after": "600"}, delay=0.5)
    hosted.open_pull(draft=True)
    wait_until(lambda: "get_pull" in github.calls, "the call")

    service.stop()

    assert [(job.holder, job.error) for job in service.jobs] == [(None, "GitHub's rate limit was reached")]


def test_duplicate_check_made_by_a_stalled_worker_is_completed_too(github, service, repo):
    site = Site(github, repo)
    pull = site.open()
    pull.label()
    run = github.part(Actions).wait_for_run()
    site.hosted.checks.append(replace(pull.gpu_checks[0], id=github.next_id(), annotations=[]))

    finish(run)
    service.settle()

    assert [check.conclusion for check in pull.gpu_checks] == ["success"] * 2
