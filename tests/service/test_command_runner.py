import math

import pytest
import sqlalchemy as sa

from bot.service.database import jobs
from bot.service.queue import CAUSE
from tests.service.lane.site import Site
from tests.standin import wait_until
from tests.standin.actions import Actions


@pytest.fixture
def site(github, service, repo):
    """Its CPU reviews go to a workflow that never ends, which costs no review."""
    site = Site(github, repo)
    site.configure(executor="actions")
    return site


def ours(pull):
    return [comment.body for comment in pull.comments if comment.app_id]


def reaction(comment):
    return wait_until(lambda: set(comment.reactions), "a reaction")


def test_commands_start_and_stop_both_lanes_once(github, service, site):
    pull, actions = site.open(), github.part(Actions)
    github.spoil("create_reaction", applied=True)

    start = pull.say(f"/ranksweep rerun\r\n/Ranksweep GPU {pull.head}")
    github.webhooks.deliver(github.webhooks.sent[-1])
    actions.wait_for_run(2)
    stop = pull.say("/ranksweep cancel")
    service.settle()

    assert sorted(run.inputs["lane"] for run in actions.runs) == ["cpu", "gpu"]
    assert [run.conclusion for run in pull.checks + pull.gpu_checks] == ["cancelled"] * 2
    assert (start.reactions, stop.reactions, ours(pull)) == ({"+1"}, {"+1"}, [])


def test_bare_approval_holds_only_for_a_head_that_has_stood(github, service, site, snapshot):
    pull = site.open(draft=True)
    pull.send("opened")
    service.settle()
    pull.draft = False

    assert reaction(pull.say("/ranksweep gpu")) == {"confused"}
    assert ours(pull)[0].partition("\n")[2].replace(pull.head, "HEAD") == snapshot
    assert pull.gpu_checks == []

    with service.queue.writing() as db:
        db.execute(jobs.update().values(created_at=jobs.c.created_at - 100))
    assert reaction(pull.say("/ranksweep gpu")) == {"+1"}
    assert github.part(Actions).wait_for_run().inputs["head"] == pull.head


def test_newest_answer_replaces_the_last_even_if_its_reply_is_lost(github, service, site, snapshot):
    site.configure(gpu={"pools": []})
    pull = site.open()
    assert reaction(pull.say(f"/ranksweep rerun\n/ranksweep gpu {pull.head}")) == {"confused"}
    assert "lists no runners" in ours(pull)[0]

    github.spoil("create_comment", applied=True)
    pull.say("/ranksweep help")
    service.settle()

    assert [body.partition("\n")[2] for body in ours(pull)] == snapshot
    assert len(pull.deleted) == 1
    assert site.hosted.checks == []


@pytest.mark.parametrize(("before", "after"), [("open", "closed"), ("closed", "open")])
def test_retry_says_what_was_decided_whatever_has_changed(github, service, site, before, after):
    pull = site.open()
    pull.state = before
    fault = github.spoil("create_reaction", applied=True, times=math.inf)

    said = pull.say("/ranksweep rerun")
    reaction(said)
    pull.state = after
    # The try that may have begun before the change fails too.
    fault.times = 1
    wait_until(lambda: _is_done(service, "commented"), "the comment's job")

    assert said.reactions == {"+1" if before == "open" else "confused"}
    assert bool(ours(pull)) == (before == "closed")


def _is_done(service, cause):
    with service.queue.engine.connect() as db:
        return db.scalar(sa.select(jobs.c.stage).where(cause == CAUSE)) == "done"


def test_stranger_starts_nothing_and_cannot_make_the_app_talk(service, site):
    pull = site.open()

    said = [
        pull.say(f"/ranksweep {name} {pull.head}", by="helper") for name in ["gpu", "approve", "@all"] * 2
    ]
    service.settle()

    assert [comment.reactions for comment in said] == [{"confused"}] * 3 + [set()] * 3
    (notice,) = ours(pull)
    assert "Only someone with write access" in notice and "@all" not in notice
    assert site.hosted.checks == []


def test_command_holds_in_a_locked_conversation(github, service, site):
    pull = site.open()
    pull.locked = True

    pull.say(f"/ranksweep gpu {pull.head}")

    assert github.part(Actions).wait_for_run().inputs["head"] == pull.head
