"""From the dispatch to the end of the run, when things go wrong."""

import json
import math
from dataclasses import replace

import pytest

from bot.service.job import Stage
from bot.service.queue import Queue
from bot.service.worker import QUICK_STAGES
from tests.service.conftest import FAST
from tests.service.lane.site import HANG, POOL, WORKFLOW, finish, wait_for_title
from tests.standin import wait_until
from tests.standin.actions import zipped

POLLING = replace(FAST, run_poll=0.05)


def cause(pull):
    check = pull.wait_for_check(gpu=True)
    assert (check.conclusion, check.title) == ("failure", "Could not check")
    return check.summary


@pytest.mark.parametrize("status", [None, 502])
def test_lost_reply_does_not_dispatch_twice(github, service, pull, actions, status):
    github.spoil("dispatch_workflow", status=status, applied=True)

    pull.label()
    finish(actions.wait_for_run())

    assert pull.wait_for_check(gpu=True).conclusion == "success"
    assert github.calls.count("dispatch_workflow") == 1


def test_dispatch_that_may_have_been_lost_is_reported_and_not_repeated(github, service, pull):
    service.restart(timing=replace(POLLING, run_appears=0.2))
    github.spoil("dispatch_workflow")

    pull.label()

    assert "GitHub shows no run for the dispatch" in cause(pull)
    assert github.calls.count("dispatch_workflow") == 1


@pytest.mark.parametrize("gives_ids", [True, False], ids=["github.com", "Enterprise Server"])
def test_run_is_followed_though_filtered_lists_are_stale(github, service, pull, actions, gives_ids):
    actions.gives_ids, actions.is_index_stale = gives_ids, True

    pull.label()
    wait_for_title(pull, "Waiting for a runner")
    finish(actions.wait_for_run())

    assert pull.wait_for_check(gpu=True).conclusion == "success"
    assert (len(actions.runs), "list_runs" in github.calls) == (1, not gives_ids)


def test_run_that_is_not_readable_at_once_is_not_taken_for_deleted(github, service, pull, actions):
    github.spoil("get_run", status=404)

    pull.label()
    finish(actions.wait_for_run())

    assert pull.wait_for_check(gpu=True).conclusion == "success"


def test_run_that_cannot_be_found_keeps_its_slot_and_is_cancelled_once_it_shows(
    github, service, pull, actions
):
    service.restart(timing=replace(POLLING, run_appears=0.1))
    actions.gives_ids, hidden = False, github.spoil("list_runs", status=404, times=math.inf)
    pull.label()
    assert "GitHub shows no run" in cause(pull)
    looks = github.calls.count("list_runs")
    wait_until(lambda: github.calls.count("list_runs") > looks + 2, "more looks")
    assert [job.slot for job in service.jobs] == [0]

    hidden.times = 0
    service.settle()

    assert (actions.runs[0].conclusion, [job.slot for job in service.jobs]) == ("cancelled", [None])


def test_run_that_outlives_a_forced_cancel_keeps_its_slot(service, pull, actions):
    service.restart(timing=replace(POLLING, cancel_wait=0))
    actions.obeys_force = False
    pull.label()
    (run := actions.wait_for_run()).start()

    pull.unlabel()
    wait_until(lambda: run.cancels.count("force") > 1, "the run to be forced again")
    assert any(job.slot is not None for job in service.jobs)

    run.complete("cancelled")
    service.settle()


def test_runner_is_told_the_pools_needs_and_where_the_change_left_its_base(service, site, actions):
    needs = {"group": "training", "container": {"image": "cuda:12", "options": "--gpus all"}, "lfs": True}
    fork_point, head = site.repo.git("rev-parse", "HEAD"), site.commit()
    site.configure(gpu={"pools": [POOL | needs]}, runner={"container": "python:3.12"})
    pull = site.hosted.open_pull(head)

    pull.label()

    inputs = actions.wait_for_run().inputs
    assert json.loads(inputs["runs_on"]) == {"group": "training", "labels": POOL["runs_on"]}
    assert (json.loads(inputs["config"])["runner"], inputs["base"]) == (needs, fork_point)


def test_cpu_review_may_name_only_a_group(service, site, actions):
    site.configure(executor="actions", runner={"group": "small", "container": "python:3.12"})

    site.hosted.open_pull(site.commit())

    inputs = actions.wait_for_run().inputs
    assert json.loads(inputs["runs_on"]) == {"group": "small"}
    assert json.loads(inputs["config"])["runner"]["container"] == {"image": "python:3.12"}


def test_dispatch_that_met_a_rate_limit_is_sent_again(github, service, pull, actions):
    github.spoil("dispatch_workflow", status=429, headers={"retry-after": "0"}, times=2)

    pull.label()
    finish(actions.wait_for_run())

    assert pull.wait_for_check(gpu=True).conclusion == "success"
    assert len(actions.runs) == 1


def test_run_of_another_kind_with_our_title_is_not_followed(github, service, pull, actions):
    actions.gives_ids = False
    outage = github.spoil("list_runs", times=math.inf)
    pull.label()
    run = actions.wait_for_run()
    impostor = replace(run, id=1, event="pull_request", artifacts=[])
    actions.runs.append(impostor)
    finish(impostor)
    outage.times = 0

    finish(run, HANG)

    assert pull.wait_for_check(gpu=True).conclusion == "failure"


@pytest.mark.parametrize("stage", QUICK_STAGES)
def test_worker_killed_at_any_stage_changes_nothing(service, pull, actions, monkeypatch, stage):
    """It dies at the worst time: GitHub has had the stage's calls, and the database knows nothing of them."""
    advance, killed = Queue.advance, []

    def dying(queue, transition):
        held_at = next(job.stage for job in service.jobs if job.id == transition.job.id)
        if held_at == stage and not killed:
            killed.append(transition.job)
        else:
            advance(queue, transition)

    monkeypatch.setattr(Queue, "advance", dying)
    pull.label()
    if stage == Stage.RECALL:
        wait_for_title(pull, "Waiting for a runner")
        pull.unlabel()
    elif stage == Stage.PUBLISH:
        finish(actions.wait_for_run(), HANG)
    wait_until(lambda: killed, "the stage")

    service.stop()
    service.queue = replace(service.queue, clock=lambda clock=service.queue.clock: clock() + FAST.lease + 1)
    service.start(timing=POLLING)
    if stage not in (Stage.RECALL, Stage.PUBLISH):
        finish(actions.wait_for_run(), HANG)
    service.settle()

    ending = ("cancelled", 0) if stage == Stage.RECALL else ("failure", 1)
    assert [(check.conclusion, len(pull.comments)) for check in pull.gpu_checks] == [ending]
    assert len(actions.runs) == 1
    assert all(job.slot is None for job in service.jobs)


def test_run_that_ends_while_the_service_is_down_is_found_by_polling(github, service, pull, actions):
    service.restart(timing=POLLING)
    pull.label()
    wait_for_title(pull, "Waiting for a runner")
    service.stop()
    with github.webhooks.held():
        finish(actions.runs[0])

    service.start()

    assert pull.wait_for_check(gpu=True).conclusion == "success"


def test_cancelled_run_keeps_its_slot_until_it_ends(service, site, pull, actions):
    pull.label()
    run = actions.wait_for_run()
    run.start()
    behind = site.open()
    behind.label()
    wait_for_title(behind, "Position 1 in the queue")

    pull.unlabel()
    wait_until(lambda: run.cancels, "the run to be cancelled")
    assert pull.gpu_checks[0].conclusion == "cancelled"
    assert [job.pull for job in service.jobs if job.slot is not None] == [pull.number]

    run.complete("cancelled")
    assert actions.wait_for_run(2).inputs["head"] == behind.head


def test_no_runner_comes(service, site, actions):
    service.restart(timing=POLLING)
    site.configure(gpu={"runner_wait": 0.2})
    pull = site.open()

    pull.label()

    assert "no runner with the labels self-hosted and x8 took the job in 0.2 s. Bring one" in cause(pull)
    service.settle()
    assert actions.runs[0].conclusion == "cancelled"


def test_run_that_never_ends_is_stopped_at_our_own_deadline(service, site, actions):
    service.restart(timing=replace(POLLING, overrun=0, cancel_wait=0.1))
    site.configure(gpu={"pools": [{**POOL, "timeout": 0.2}]})
    pull = site.open()

    pull.label()
    actions.wait_for_run().start()

    assert "stopped at its timeout of 0.2 s" in cause(pull)
    service.settle()
    assert actions.runs[0].cancels == ["cancel", "force"]


def test_each_way_to_end_without_a_report_says_what_to_do(service, site, actions):
    endings = {
        "the runner stopped answering GitHub": lambda run: run.complete("failure"),
        'step "Set up job" failed': lambda run: run.complete("failure", "Set up job"),
        "cancelled on GitHub": lambda run: run.complete("cancelled"),
        "uploaded no artifact named ranksweep-report": lambda run: run.complete(),
        "is not a report": lambda run: (run.upload(zipped({"report.json": "{"})), run.complete()),
        "is for commit ffffffffffff": lambda run: finish(run, head="f" * 40),
        "ran on CPU, not on GPUs": lambda run: finish(run, platform="cpu"),
        "someone deleted the workflow run": lambda run: (actions.runs.remove(run), run.complete()),
    }
    for number, (words, end) in enumerate(endings.items(), 1):
        pull = site.open()
        pull.label()
        wait_for_title(pull, "Waiting for a runner")

        end(actions.wait_for_run(number))

        assert words in cause(pull)


@pytest.mark.parametrize(("fail_on_gaps", "conclusion"), [(False, "neutral"), (True, "failure")])
def test_runner_of_another_platform_is_not_green(site, pull, actions, fail_on_gaps, conclusion):
    site.configure(fail_on_gaps=fail_on_gaps)
    pull.label()

    finish(actions.wait_for_run(), platform="rocm")

    check = pull.wait_for_check(gpu=True)
    assert check.conclusion == conclusion
    assert "the runner has rocm" in check.summary


@pytest.mark.parametrize(
    ("workflow", "words"),
    [
        (None, f"the default branch has no {WORKFLOW}. Write it with `ranksweep init`"),
        ("on:\n  workflow_dispatch:\n", "Unexpected or missing inputs"),
    ],
)
def test_missing_or_outdated_workflow(service, site, workflow, words):
    site.configure({WORKFLOW: workflow})
    pull = site.open()

    pull.label()

    assert words in cause(pull)
    service.settle()


def test_app_without_the_actions_permission(github, service, pull):
    del github.auth.permissions["actions"]

    pull.label()

    assert "Grant it write access to Actions" in cause(pull)


def test_service_that_cannot_name_its_own_version(service, pull):
    service.restart(env={"RANKSWEEP_REQUIREMENT": "ranksweep"})

    pull.label()

    assert "set RANKSWEEP_REQUIREMENT" in cause(pull)
