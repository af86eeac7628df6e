"""Bringing ranksweep into a busy repository: open pull requests, branches, the skip label, advisory mode."""

import time
from dataclasses import replace

import pytest
import sqlalchemy as sa

from bot.github.events import Cause, Delivery, PullEvent, Repository
from bot.policy import parse_policy
from bot.service import backlog
from bot.service.database import jobs, periodic_tasks
from bot.service.job import ReviewPlan, Stage
from tests.service.canned import FAILING, SLOW
from tests.service.conftest import FAST
from tests.service.projects import CONFIG, DOCS
from tests.standin.administration import install
from tests.standin.merge_queue import MergeGroup


def configure(hosted, repo, text):
    hosted.set_branch("main", repo.commit({CONFIG: text}))


@pytest.mark.parametrize("is_added_later", [False, True])
def test_pull_requests_that_are_open_at_installation_get_one_check(
    github, service, hosted, repo, is_added_later
):
    service.restart(timing=replace(FAST, backlog=0.2))
    with service.queue.writing() as db:
        # The next round was planned by the usual interval.
        db.execute(periodic_tasks.delete())
    with github.webhooks.held():
        old, draft, closed = (
            hosted.open_pull(repo.commit(DOCS), draft=each) for each in (False, True, False)
        )
        closed.close()
    reviewed = hosted.open_pull(repo.commit())
    reviewed.wait_for_check()

    install(github, [hosted] if is_added_later else None)
    service.settle()

    conclusions = [[run.conclusion for run in pull.checks] for pull in (old, draft, closed, reviewed)]
    assert conclusions == [["success"], [], [], ["success"]]


async def test_backlog_keeps_to_each_installations_pace_and_yields_to_new_work(either_queue):
    now = [time.time()]
    queue = replace(either_queue, clock=lambda: now[0])
    for installation, pulls in ((1, range(1, 101)), (2, [1])):
        repository = Repository(id=installation, name="acme/mixer", installation=installation)
        event = PullEvent(cause=Cause.FOUND_OPEN, repository=repository, head="a" * 40)
        queue.add((f"found-{installation}", Delivery(event=event, pulls=pulls)))

    async def release(rounds, then):
        """Gives how many have been released in all, by installation."""
        for _ in range(rounds):
            await backlog.release_backlog(queue, 0)
            with queue.writing() as db:
                db.execute(jobs.update().where(jobs.c.stage.not_in(["backlog", "done"])).values(stage=then))
        with queue.engine.connect() as db:
            released = db.scalars(sa.select(jobs.c.installation).where(jobs.c.stage != "backlog")).all()
        return released.count(1), released.count(2)

    assert await release(3, then="sweep") == (1, 1)
    assert await release(8, then="follow") == (backlog.REVIEWS_AT_ONCE, 1)
    assert await release(70, then="done") == (backlog.REVIEWS_AN_HOUR, 1)
    now[0] += 3601
    assert await release(2, then="done") == (backlog.REVIEWS_AN_HOUR + 2, 1)


@pytest.mark.parametrize(
    ("patterns", "reviewed"),
    [
        ("", ["main", "release/1", "gh/ann/base"]),
        ("main", ["main"]),
        ("[main, release/*]", ["main", "release/1"]),
        ("['!gh/*']", ["main", "release/1"]),
        ("['*', '!release/*']", ["main", "gh/ann/base"]),
    ],
)
def test_branch_patterns(patterns, reviewed):
    policy = parse_policy(f"branches: {patterns}".encode())

    assert list(filter(policy.reviews_pulls_to, ["main", "release/1", "gh/ann/base"])) == reviewed


def test_default_branchs_config_skips_a_base_that_is_older_than_it(service, hosted, repo, canned):
    hosted.set_branch("release/1", "HEAD")
    configure(hosted, repo, "branches: main")

    pull = hosted.open_pull(repo.commit(FAILING), base="release/1")
    skipped = pull.wait_for_check()
    assert (skipped.conclusion, canned.asked, pull.comments) == ("skipped", [], [])
    assert "`release/1`, is not among" in skipped.summary

    pull.change_base("main")
    assert pull.wait_for_check(2).conclusion == "failure"


def test_merge_group_for_another_branch_is_skipped_and_so_does_not_block(service, hosted, repo):
    configure(hosted, repo, "branches: develop")

    MergeGroup(hosted, repo.commit(FAILING))
    service.settle()

    assert [run.conclusion for run in hosted.checks] == ["skipped"]


def test_writers_label_stops_the_review_until_it_is_removed(service, hosted, repo, canned):
    configure(hosted, repo, "skip_label: No-Sweep")
    hosted.permissions["triager"] = "triage"
    pull = hosted.open_pull(repo.commit(SLOW))
    canned.wait_for_start()

    pull.label("no-sweep")
    service.settle()
    pull.push(repo.commit(FAILING))
    service.settle()
    assert [run.conclusion for run in hosted.checks] == ["cancelled", "skipped", "skipped"]

    canned.let_finish()
    pull.unlabel("no-sweep")
    service.settle()
    pull.label("no-sweep", by="triager")
    service.settle()
    assert [run.conclusion for run in pull.checks] == ["skipped", "failure"]


def test_advisory_mode_reports_and_never_fails(service, hosted, repo):
    configure(hosted, repo, "advisory: true")
    failing = hosted.open_pull(repo.commit(FAILING))
    withheld = hosted.open_pull(repo.commit(), author="stranger", fork=True)
    service.settle()
    configure(hosted, repo, "advisory: true\ncuonts: 2")
    unchecked = hosted.open_pull(repo.commit())
    MergeGroup(hosted, repo.commit())
    service.settle()

    assert [run.conclusion for run in hosted.checks] == ["neutral"] * 4
    (check,) = failing.checks
    assert check.title == "Advisory: Depends on the device count: 1 error"
    assert [mark["annotation_level"] for mark in check.annotations] == ["warning"] and failing.comments
    assert [action["identifier"] for action in withheld.checks[0].actions] == ["approve"]
    assert "unknown key `cuonts`" in unchecked.checks[0].summary


def test_pull_request_cannot_make_its_own_review_advisory(service, hosted, repo):
    pull = hosted.open_pull(repo.commit(FAILING | {CONFIG: "advisory: true\nbranches: none"}))

    assert pull.wait_for_check().conclusion == "failure"


@pytest.mark.parametrize("skipped", [None, "it is"])
def test_only_a_review_that_is_not_skipped_counts_for_another_pull_request(either_queue, skipped):
    repository = Repository(id=1, name="acme/mixer", installation=1)
    event = PullEvent(cause=Cause.PUSHED, repository=repository, head="a" * 40)
    either_queue.add(("pushed", Delivery(event=event, pulls=[1, 2])))
    first, second = (either_queue.claim([Stage.TRIAGE], 60) for _ in range(2))

    plan = ReviewPlan(head=event.head, base_branch="main", skipped=skipped)
    either_queue.advance(first.to(Stage.DONE, plan=plan))

    answers = [either_queue.is_reviewed_elsewhere(job, event.head) for job in (first, second)]
    assert answers == [False, not skipped]
