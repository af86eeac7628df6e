import pytest

from bot.service.trust import People, why_withheld
from tests.service.projects import DOCS


@pytest.mark.parametrize(
    ("people", "why"),
    [
        (People("ann"), None),
        (People("ann", frozenset({"bob", "eve"}), "bob"), None),
        (People(None), "its author, `ghost`"),
        (People("eve", frozenset({"ann"}), "ann"), "its author, `eve`"),
        (People("ann", frozenset({"eve"}), "ann"), "pushed to a fork by `eve`"),
        (People("ann", frozenset()), "has not said who pushed"),
        (People("ann", requester="eve"), "asked for by `eve`"),
    ],
)
def test_code_runs_only_if_everyone_behind_it_can_write(people, why):
    withheld = why_withheld(people, {"ann", "bob"})

    assert why in withheld if why else withheld is None


def test_strangers_code_is_not_run_even_when_a_maintainer_presses_rerun(service, hosted, repo, tmp_path):
    trace = f"open({str(tmp_path / 'ran')!r}, 'w')\ndef test_a(): pass\n"
    names = ["conftest.py", "sitecustomize.py", "bot/__init__.py", "bot/__main__.py", "tests/test_a.py"]
    hosted.permissions["triager"] = "triage"
    pull = hosted.open_pull(repo.commit(dict.fromkeys(names, trace)), author="triager", fork=True)
    pull.wait_for_check()

    pull.rerun()
    check = pull.wait_for_check(2)

    assert [run.conclusion for run in pull.checks] == ["action_required"] * 2
    assert "its author, `triager`, has no write access" in check.summary
    assert not (tmp_path / "ran").exists()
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
