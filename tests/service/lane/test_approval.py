import json

import pytest

from bot.github.events import Cause, Delivery, PullEvent, Repository
from bot.policy import parse_policy
from tests.service.lane.site import POOL, finish, wait_for_title
from tests.service.projects import CONFIG
from tests.standin import wait_until
from tests.standin.shapes import INSTALLATION


def refusal(pull, number=1):
    check = pull.wait_for_check(number, gpu=True)
    assert (check.conclusion, check.title) == ("action_required", "Not run on GPUs")
    return check.summary


def test_label_runs_that_commit_under_the_base_branchs_config(service, site, actions):
    pull = site.open({CONFIG: "counts: [1]"}, author="visitor", fork=True)

    pull.label("Run-Multi-GPU")

    run = actions.wait_for_run()
    sent = [run.inputs[name] for name in ("lane", "head", "base", "pull", "timeout")]
    assert sent == ["gpu", pull.head, pull.base_sha, "1", "60"]
    assert json.loads(run.inputs["runs_on"]) == POOL["runs_on"]
    assert parse_policy(run.inputs["config"].encode()).counts == (1, 2)
    wait_for_title(pull, "Waiting for a runner")
    run.start()
    wait_for_title(pull, "Running")
    finish(run)
    check = pull.wait_for_check(gpu=True)
    assert (check.conclusion, check.title) == ("success", "No findings in 1 test on 1 and 2 devices (CUDA)")
    assert f"/actions/runs/{run.id})" in check.summary
    assert pull.comments == []


def test_triage_users_label_is_refused_and_a_writer_can_press_the_button(service, site, actions, snapshot):
    pull = site.open(fork=True)
    pull.label(by="helper")
    assert refusal(pull) == snapshot

    pull.press(pull.gpu_checks[-1], by="helper")
    assert "`helper` has no write access" in refusal(pull, 2)
    pull.rerun(run=pull.gpu_checks[-1])
    assert "Re-run only repeats" in refusal(pull, 3)
    assert actions.runs == []

    pull.press(pull.gpu_checks[-1])
    assert actions.wait_for_run().inputs["head"] == pull.head


def test_other_labels_get_no_answer(service, site, actions):
    site.configure(gpu={"label": "gpus please"})
    pull = site.open()
    pull.label()
    pull.label("bug")
    service.settle()
    assert pull.gpu_checks == []

    pull.label("gpus please")
    run = actions.wait_for_run()
    pull.unlabel("bug")
    finish(run)
    assert pull.wait_for_check(gpu=True).conclusion == "success"


def test_label_that_arrives_after_a_push_approves_nothing(github, service, site, pull, actions):
    approved = pull.head
    with github.webhooks.held() as held:
        pull.label()
        pull.push(site.commit())

    github.webhooks.deliver(held[0])

    assert f"the approval was for commit `{approved[:7]}`" in refusal(pull)
    assert actions.runs == []


@pytest.mark.parametrize("delivered", [True, False])
def test_push_between_label_and_dispatch_runs_neither_commit(github, service, site, pull, actions, delivered):
    site.open().label()
    ahead = actions.wait_for_run()
    pull.label()
    wait_for_title(pull, "Position 1 in the queue")
    (queued,) = pull.gpu_checks

    with github.webhooks.held() as held:
        pull.push(site.commit())
    if delivered:
        github.webhooks.deliver(held[0])
        wait_until(lambda: queued.conclusion, "the check to end while the pool is busy")
    finish(ahead)
    service.settle()

    assert (queued.conclusion, queued.title) == ("cancelled", "Cancelled: another commit was pushed")
    assert actions.runs == [ahead]
    assert "A label approves only the commit that it was added on" in pull.checks[0].summary

    pull.press(pull.checks[0])
    assert actions.wait_for_run(2).inputs["head"] == pull.head


@pytest.mark.parametrize(
    ("action", "why"),
    [
        ("unlabel", "the label was removed"),
        ("close", "the pull request was closed"),
        ("convert_to_draft", "the pull request is a draft"),
    ],
)
def test_withdrawal_cancels_the_check_and_the_run(service, pull, actions, action, why):
    pull.label()
    run = actions.wait_for_run()

    getattr(pull, action)()
    service.settle()

    assert [(check.conclusion, check.title) for check in pull.gpu_checks] == [
        ("cancelled", f"Cancelled: {why}")
    ]
    assert run.cancels == ["cancel"]


def test_label_and_its_removal_delivered_in_reverse_run_nothing(github, service, pull, actions):
    with github.webhooks.held() as held:
        pull.label()
        pull.unlabel()

    for delivery in reversed(held):
        github.webhooks.deliver(delivery)
    service.settle()

    assert (actions.runs, pull.gpu_checks) == ([], [])


def test_result_outlives_the_label_and_a_refusal_and_can_be_rerun(service, pull, actions):
    pull.label()
    finish(actions.wait_for_run())
    service.settle()

    pull.unlabel(by="helper")
    pull.label(by="helper")
    service.settle()
    assert [check.conclusion for check in pull.gpu_checks] == ["success"]

    pull.rerun(run=pull.gpu_checks[0])
    assert actions.wait_for_run(2).inputs["head"] == pull.head


@pytest.mark.parametrize(
    ("config", "how", "why"),
    [
        ("counts: [1]", {}, "lists no runners under `gpu.pools`"),
        ("gpu: {pool: []}", {}, "did you mean `pools`?"),
        (None, {}, "lists no runners under `gpu.pools`"),
        (json.dumps({"gpu": {"pools": [POOL]}}), {"draft": True}, "is a draft"),
    ],
)
def test_refusal_says_why(service, site, actions, config, how, why):
    site.configure({CONFIG: config})
    pull = site.open(**how)

    pull.label()

    assert why in refusal(pull)
    assert actions.runs == []


def test_approving_and_cancelling_need_no_label_and_only_a_writer_cancels(service, site, pull, actions):
    repository = Repository(id=site.hosted.id, name=site.hosted.name, installation=INSTALLATION)

    def ask(name, cause, sender):
        event = PullEvent(cause=cause, repository=repository, head=pull.head, sender=sender)
        service.queue.add((name, Delivery(event=event, pulls={pull.number})))
        wait_until(lambda: all(job.stage != "triage" for job in service.jobs), "triage")

    ask("first", Cause.GPU, "maintainer")
    ask("again", Cause.GPU, "maintainer")
    run = actions.wait_for_run()
    ask("meddling", Cause.CANCEL, "visitor")
    assert not any(job.superseded for job in service.jobs)

    ask("stop", Cause.CANCEL, "maintainer")
    service.settle()
    assert [check.conclusion for check in pull.gpu_checks] == ["cancelled"]
    assert (actions.runs, run.cancels) == ([run], ["cancel"])


@pytest.mark.parametrize(("changed", "labels"), [("docs/a.md", ["x2"]), ("collectives/a.cc", ["x4"])])
def test_triggered_downstream_suite_decides_the_pool(service, site, actions, changed, labels):
    pools = [{"name": f"x{gpus}", "runs_on": f"x{gpus}", "gpus": gpus} for gpus in (8, 2, 4)]
    suite = {"name": "jax", "command": "true", "junit": "a.xml", "paths": "collectives/", "counts": [4]}
    site.configure(gpu={"pools": pools}, downstream=[suite])

    site.open({changed: "text"}).label()

    assert json.loads(actions.wait_for_run().inputs["runs_on"]) == labels
