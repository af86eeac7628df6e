import pytest

from bot.github.webhooks import parse_delivery
from bot.service.triage import triage
from bot.service.trust import Contributors, why_withheld
from tests.github.conftest import client  # noqa: F401
from tests.service.projects import CONFIG, DOCS

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("contributors", "why"),
    [
        (Contributors("ann"), None),
        (Contributors("ann", frozenset({"bob", "eve"}), "bob"), None),
        (Contributors("copybara-service[bot]"), None),
        (Contributors(None, frozenset()), "its author, `ghost`"),
        (Contributors("Tom", frozenset({"Tom"}), "Tom"), None),
        (Contributors("Tom", frozenset({"eve"})), "pushed to a fork by `eve`"),
        (Contributors("eve", frozenset({"eve"}), approvers=frozenset({"Tom"})), "its author, `eve`"),
        (Contributors("eve", frozenset({"ann"}), "ann"), "its author, `eve`"),
        (Contributors("ann", frozenset({"eve"}), "ann"), "pushed to a fork by `eve`"),
        (Contributors("ann", frozenset()), "has not said who pushed"),
        (Contributors("ann", requester="eve"), "asked for by `eve`"),
    ],
)
def test_code_runs_only_if_everyone_behind_it_can_write_or_is_trusted(contributors, why):
    withheld = why_withheld(contributors, {"ann", "bob"}, trusted=["tom"])

    assert why in withheld if why else withheld is None


@pytest.mark.parametrize("author", ["copybara-service[bot]", "Copilot"])
def test_bots_branch_in_the_repository_is_run_and_its_fork_is_not(service, hosted, repo, author):
    own = hosted.open_pull(repo.commit(DOCS), author=author).wait_for_check()
    fork = hosted.open_pull(repo.commit(), author=author, fork=True).wait_for_check()

    assert (own.conclusion, fork.conclusion) == ("success", "action_required")


def test_strangers_code_is_not_run_even_when_a_maintainer_presses_rerun(service, hosted, repo, canned):
    hosted.permissions["triager"] = "triage"
    pull = hosted.open_pull(repo.commit(DOCS), author="triager", fork=True)
    pull.wait_for_check()

    pull.rerun()
    check = pull.wait_for_check(2)

    assert [run.conclusion for run in pull.checks] == ["action_required"] * 2
    assert "its author, `triager`, has no write access" in check.summary
    assert [review.run_tests for review in canned.asked] == [False] * 2
    assert pull.comments == []


def test_strangers_push_to_a_maintainers_fork_stays_unrun_through_later_events(service, hosted, repo):
    pull = hosted.open_pull(repo.commit(DOCS), fork=True, draft=True)
    pull.push(repo.commit(), by="stranger")

    pull.mark_ready()
    service.settle()

    assert pull.checks[-1].conclusion == "action_required"
    assert "pushed to a fork by `stranger`" in pull.checks[-1].summary


def test_fork_is_run_once_a_late_delivery_says_that_a_maintainer_pushed(github, service, hosted, repo):
    with github.webhooks.held() as held:
        pull = hosted.open_pull(repo.commit(DOCS), fork=True)
        pull.push(repo.commit())

    for delivery in held:
        github.webhooks.deliver(delivery)
        service.settle()

    assert [run.conclusion for run in pull.checks] == ["action_required", "success"]


def test_only_a_writers_approval_lets_anyones_code_run():
    assert (
        why_withheld(Contributors("eve", frozenset({"eve"}), approvers=frozenset({"ann"})), {"ann"}) is None
    )
    assert why_withheld(Contributors("eve", frozenset({"eve"}), approvers=frozenset({"eve"})), {"ann"})


def test_approval_runs_that_commit_and_no_later_one(service, hosted, repo, canned):
    pull = hosted.open_pull(repo.commit(DOCS), author="stranger", fork=True)
    withheld = pull.wait_for_check()
    assert f"`/ranksweep approve {pull.head}`" in withheld.summary

    pull.press(withheld, button="approve")
    assert pull.wait_for_check(2).conclusion == "success"

    pull.push(repo.commit())
    pull.press(withheld, button="approve")
    service.settle()
    assert [run.conclusion for run in pull.checks] == ["action_required"]
    # An approval lets the tests run, but does not earn the outcome cache.
    assert [review.run_tests for review in canned.asked] == [False, True, False]
    assert [review.check.outcomes for review in canned.asked] == [None] * 3


@pytest.mark.parametrize(
    ("on_base", "sandboxed", "runs"), [(True, True, True), (True, False, False), (False, True, False)]
)
@pytest.mark.parametrize("config", ["run_tests_for: everyone", "trusted: [someone, App/Backport]"])
async def test_only_the_base_branch_opens_only_the_sandbox_to_others(
    github, queue, hosted, repo, client, on_base, sandboxed, runs, config
):
    opening = repo.commit({CONFIG: config})
    if on_base:
        hosted.set_branch("main", opening)
    hosted.open_pull(opening, author="backport[bot]", fork=True)
    (sent,) = github.webhooks.sent
    queue.add((sent.id, parse_delivery(sent.event, sent.payload)))

    transition = await triage(queue.claim(["triage"], 30), client, queue, sandboxed)

    assert (transition.job.plan.withheld is None) == runs
