"""What the sweep stage asks of a review, and what it decides without one."""

import asyncio

import pytest

from bot.model import Report
from bot.policy import parse_policy
from tests.service.canned import FAILING, reporting
from tests.service.projects import CONFIG, DOCS


def test_comment_is_posted_once_and_resolved_by_the_fix(service, hosted, repo):
    pull = hosted.open_pull(repo.commit(FAILING))
    failed = pull.wait_for_check()
    (comment,) = pull.comments

    pull.push(repo.commit(dict.fromkeys(FAILING)))

    assert (failed.conclusion, pull.wait_for_check().conclusion) == ("failure", "success")
    assert pull.comments == [comment]
    assert "Resolved" in comment.body


def test_pull_request_cannot_loosen_its_own_review(service, hosted, repo, canned):
    hosted.open_pull(repo.commit({CONFIG: "counts: [1]\nexclude: tests/\n"})).wait_for_check()

    (policy,) = [parse_policy(review.check.config) for review in canned.asked]
    assert (policy.counts, policy.exclude) == ((1, 2), ())


def test_config_may_end_in_yaml(service, hosted, repo, canned):
    hosted.set_branch("main", repo.commit({CONFIG: None, ".github/ranksweep.yaml": "counts: [2, 6]\n"}))

    hosted.open_pull(repo.commit(DOCS)).wait_for_check()

    assert [parse_policy(review.check.config).counts for review in canned.asked] == [(2, 6)]


def test_pull_request_that_breaks_the_config_fails(service, hosted, repo):
    check = hosted.open_pull(repo.commit({CONFIG: "budget: 60\ncuonts: [1]\n"})).wait_for_check()

    assert check.conclusion == "failure"
    assert f"{CONFIG}:2: unknown key `cuonts`; did you mean `counts`?" in check.summary


def test_broken_base_config_stops_every_review_but_that_of_its_repair(service, hosted, repo, canned):
    hosted.set_branch("main", repo.commit({CONFIG: "counts: [1, 2]\nbudget: long\n"}))

    other = hosted.open_pull(repo.commit(DOCS)).wait_for_check()
    repair = hosted.open_pull(repo.commit({CONFIG: "budget: 60\n"})).wait_for_check()

    assert (other.conclusion, repair.conclusion) == ("failure", "success")
    assert f"{CONFIG}:2: `budget`" in other.summary
    assert "in this pull request is not valid" not in other.summary
    assert [review.check.config for review in canned.asked] == [b""]


def test_review_that_could_not_check_is_not_green(service, hosted, repo):
    report = Report.could_not_check("tests/test_a.py", "No module named 'absent_package'")

    check = hosted.open_pull(repo.commit(reporting(report))).wait_for_check()

    assert check.conclusion == "failure"
    assert "absent_package" in check.summary


def test_unrelated_history_is_not_green(service, hosted, repo):
    repo.git("checkout", "-q", "--orphan", "elsewhere")

    check = hosted.open_pull(repo.commit(DOCS)).wait_for_check()

    assert check.conclusion == "failure"
    assert "shares no history" in check.summary


@pytest.mark.parametrize(("author", "has_cache"), [("maintainer", True), ("stranger", False)])
def test_only_a_writers_commit_gets_an_outcome_cache(service, hosted, repo, canned, author, has_cache):
    hosted.set_branch("main", repo.commit({CONFIG: "run_tests_for: everyone\n"}))

    hosted.open_pull(repo.commit(DOCS), author=author, fork=True).wait_for_check()

    assert [(review.run_tests, bool(review.check.outcomes)) for review in canned.asked] == [(True, has_cache)]


def test_rerun_discards_the_outcome_cache(service, hosted, repo, canned, tmp_path):
    pull = hosted.open_pull(repo.commit(DOCS))
    pull.wait_for_check()
    (tmp_path / "outcomes").mkdir()
    asyncio.run(canned.asked[0].check.outcomes.keep(str(tmp_path)))

    pull.push(repo.commit())
    pull.wait_for_check()
    pull.rerun()
    pull.wait_for_check(2)

    assert [bool(review.check.outcomes.seed) for review in canned.asked] == [False, True, False]
