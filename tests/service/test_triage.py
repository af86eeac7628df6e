import pytest

from tests.service.canned import NOT_SLOW, SLOW
from tests.service.projects import DOCS


def conclusions(hosted):
    return [run.conclusion for run in hosted.checks]


def test_push_stops_the_running_review(service, hosted, repo, canned):
    pull = hosted.open_pull(repo.commit(SLOW))
    canned.wait_for_start()
    assert pull.checks[0].status == "in_progress"

    pull.push(repo.commit(NOT_SLOW))
    service.settle()

    assert conclusions(hosted) == ["cancelled", "success"]
    assert hosted.checks[0].title == "Cancelled: another commit was pushed"
    assert canned.running == []


@pytest.mark.parametrize(("stop", "resume"), [("close", "reopen"), ("convert_to_draft", "mark_ready")])
def test_close_or_draft_cancels_and_the_way_back_reviews_again(service, hosted, repo, canned, stop, resume):
    pull = hosted.open_pull(repo.commit(SLOW))
    canned.wait_for_start()

    getattr(pull, stop)()
    assert pull.wait_for_check().conclusion == "cancelled"
    assert canned.running == []

    canned.let_finish()
    getattr(pull, resume)()
    assert pull.wait_for_check(2).conclusion == "success"


def test_queued_review_is_cancelled_without_waiting_for_its_turn(service, hosted, repo, canned):
    ahead = hosted.open_pull(repo.commit(SLOW))
    canned.wait_for_start()
    behind = hosted.open_pull(repo.commit(DOCS))
    service.wait_for_stage(behind, "sweep")
    assert behind.checks[0].status == "queued"

    behind.close()

    assert behind.wait_for_check().conclusion == "cancelled"
    assert ahead.checks[0].status == "in_progress"


def test_draft_is_not_reviewed(service, hosted, repo):
    hosted.open_pull(repo.commit(DOCS), draft=True)
    service.settle()

    assert hosted.checks == []


def test_new_base_is_reviewed_and_a_new_title_is_not(service, hosted, repo):
    hosted.set_branch("release/1.x", "HEAD")
    pull = hosted.open_pull(repo.commit(DOCS))
    service.settle()

    pull.retitle()
    service.settle()
    assert conclusions(hosted) == ["success"]

    pull.change_base("release/1.x")
    service.settle()
    assert conclusions(hosted) == ["success", "success"]


def test_both_rerun_buttons_work_on_a_fork(service, hosted, repo):
    pull = hosted.open_pull(repo.commit(DOCS), fork=True)
    service.settle()

    for press in (pull.rerun, pull.rerun_all):
        press()
        service.settle()

    assert conclusions(hosted) == ["success"] * 3


def test_deliveries_reversed_and_repeated_give_one_review_of_the_newest_commit(github, service, hosted, repo):
    with github.webhooks.held() as held:
        pull = hosted.open_pull(repo.commit(DOCS))
        pull.close()
        pull.reopen()
        pull.push(repo.commit())

    for delivery in [*reversed(held), *held]:
        github.webhooks.deliver(delivery)
    service.settle()

    assert [(run.head_sha, run.conclusion) for run in hosted.checks] == [(pull.head, "success")]


def test_push_whose_delivery_is_lost_is_noticed_before_publishing(github, service, hosted, repo, canned):
    pull = hosted.open_pull(repo.commit(SLOW))
    canned.wait_for_start()
    with github.webhooks.held():
        pull.push(repo.commit(NOT_SLOW))

    canned.let_finish()
    service.settle()

    assert conclusions(hosted) == ["cancelled", "success"]
    assert hosted.checks[1].head_sha == pull.head


def test_pull_request_with_too_many_files_is_refused_unfetched(github, service, hosted, repo):
    with github.webhooks.held():
        pull = hosted.open_pull(repo.commit(DOCS))
    pull.changed_files = 3001
    fetches = github.spoil("git")

    pull.send("opened")
    pull.send("reopened")
    service.settle()

    assert conclusions(hosted) == ["failure"]
    assert "3,001 files, and the limit is 3,000" in pull.checks[0].summary
    assert fetches.times == 1
