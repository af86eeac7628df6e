import hmac

import pytest

from bot.github.events import Cause
from bot.github.webhooks import is_signed, parse_delivery

SECRET, BODY = "It's a Secret to Everybody", b"Hello, World!"
DIGEST = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"


def last(github):
    return parse_delivery(github.webhooks.sent[-1].event, github.webhooks.sent[-1].payload)


def test_githubs_published_signature_is_accepted():
    assert is_signed([BODY], f"sha256={DIGEST}", SECRET)


@pytest.mark.parametrize(
    "signature", ["", DIGEST, "sha256=é", "sha1=" + hmac.new(SECRET.encode(), BODY, "sha1").hexdigest()]
)
def test_any_other_signature_is_refused(signature):
    assert not is_signed([BODY], signature, SECRET)


def test_empty_secret_signs_nothing():
    assert not is_signed([BODY], "sha256=" + hmac.new(b"", BODY, "sha256").hexdigest(), "")


def test_push_names_its_commit_and_who_pushed(github, repo, pull):
    pull.push(repo.commit(), by="colleague")

    delivery = last(github)
    assert (delivery.event.cause, delivery.event.sender) == (Cause.PUSHED, "colleague")
    assert (delivery.event.head, delivery.pulls) == (pull.head, {pull.number})


def test_edit_matters_only_if_it_changed_the_base(github, hosted, pull):
    pull.retitle()
    assert last(github) is None

    hosted.set_branch("release", "HEAD")
    pull.change_base("release")
    assert last(github).event.cause == Cause.CHANGED


def test_rerun_leaves_out_pull_requests_of_other_repositories(github, pull):
    pull.rerun_all()
    assert last(github).pulls == {pull.number}

    linked = github.webhooks.sent[-1].payload["check_suite"]["pull_requests"][0]
    linked["base"]["repo"] = {"id": 1}
    assert last(github).pulls == set()
