"""GPU runs that the config asks for."""

import pytest

from tests.service.lane.site import HANG, finish, wait_for_title
from tests.standin import wait_until
from tests.standin.merge_queue import MergeGroup

RING, NOTES = {"comms/ring.py": "size = 2"}, {"notes.txt": "hello"}


def opened(site, files=None, **how):
    return site.hosted.open_pull(site.repo.commit(files) if files else site.commit(), **how)


def gpu_checks(group):
    return [(run.conclusion, run.actions) for run in group.checks if run.name == "ranksweep (GPU)"]


def test_each_push_of_a_writer_runs_once_and_cancels_the_last(service, site, actions):
    site.configure(gpu={"auto": True})
    pull = opened(site)
    first = actions.wait_for_run()

    pull.push(site.commit())
    finish(actions.wait_for_run(2), HANG)
    assert pull.wait_for_check(gpu=True).conclusion == "failure"
    pull.convert_to_draft()
    service.settle()
    pull.mark_ready()
    pull.rerun()
    service.settle()

    assert (first.conclusion, len(actions.runs), actions.runs[1].inputs["head"]) == (
        "cancelled",
        2,
        pull.head,
    )


def test_a_commit_that_was_reviewed_as_a_draft_runs_once_it_is_ready(service, site, actions):
    site.configure(gpu={"auto": True})
    pull = opened(site, draft=True)
    pull.say("/ranksweep rerun")
    service.settle()
    assert (len(pull.checks), pull.gpu_checks) == (1, [])

    pull.mark_ready()

    finish(actions.wait_for_run())
    service.settle()
    assert [run.conclusion for run in pull.checks + pull.gpu_checks] == ["success", "success"]


def test_the_queue_names_no_approver(service, site, actions):
    site.configure(gpu={"auto": True})
    opened(site)
    actions.wait_for_run()

    wait_for_title(behind := opened(site), "Position 1 in the queue")

    assert behind.gpu_checks[0].summary.startswith("The config asks for this run.")


def test_only_a_change_to_the_paths_runs_and_another_does_not_block(service, site, actions):
    site.configure(gpu={"auto": {"paths": ["comms/"]}})
    other = opened(site, NOTES)
    service.settle()
    assert ([check.conclusion for check in other.gpu_checks], actions.runs) == (["neutral"], [])

    other.press(other.gpu_checks[0])
    finish(actions.wait_for_run())
    ring = opened(site, RING)

    assert actions.wait_for_run(2).inputs["head"] == ring.head


@pytest.mark.parametrize(
    ("authors", "how", "runs"),
    [
        (["writers"], {"author": "visitor", "fork": True}, False),
        (["writers"], {"author": "writers", "fork": True}, False),
        (["writers"], {"author": "dependabot[bot]"}, False),
        (["writers"], {"draft": True}, False),
        (["visitor"], {}, False),
        (["app/copybara"], {"author": "copybara[bot]"}, True),
        (["Visitor"], {"author": "visitor", "fork": True}, True),
    ],
)
def test_only_the_named_authors_run(service, site, actions, authors, how, runs):
    site.configure(gpu={"auto": {"authors": authors}}, run_tests_for="everyone")

    pull = opened(site, **how)

    if runs:
        finish(actions.wait_for_run())
    service.settle()
    assert (len(actions.runs), len(pull.gpu_checks)) == (runs, runs)


def test_a_strangers_push_to_a_writers_fork_needs_its_own_approval(service, site, actions):
    site.configure(gpu={"auto": True})
    pull = opened(site, fork=True)
    finish(actions.wait_for_run())
    service.settle()

    pull.push(site.commit(), by="visitor")
    service.settle()
    assert len(actions.runs) == 1

    pull.label()
    assert actions.wait_for_run(2).inputs["head"] == pull.head


def test_a_pull_request_cannot_ask_for_itself(service, site, actions):
    config = "gpu: {auto: true, pools: [{name: a, runs_on: x, gpus: 2}]}"

    pull = opened(site, {".github/ranksweep.yml": config})
    service.settle()

    assert (actions.runs, pull.gpu_checks) == ([], [])


def test_the_merge_queue_runs_what_its_pull_requests_did_not(service, site, repo, actions):
    site.configure(gpu={"auto": {"authors": [], "merge_queue": True, "paths": ["comms/"]}})
    tip = repo.git("rev-parse", "HEAD")
    pull = opened(site, RING)
    assert pull.wait_for_check(gpu=True).title.endswith("it will run in the merge queue")

    ahead = MergeGroup(site.hosted, repo.commit())
    behind = MergeGroup(site.hosted, repo.commit(NOTES), base=ahead.head)
    finish(run := actions.wait_for_run(), HANG)
    service.settle()

    assert (run.inputs["head"], run.inputs["base"], len(actions.runs)) == (ahead.head, tip, 1)
    assert (gpu_checks(ahead), gpu_checks(behind)) == ([("failure", [])], [("neutral", [])])


def test_a_group_that_leaves_the_queue_gives_its_gpus_back(service, site, actions):
    site.configure(gpu={"auto": {"merge_queue": True}})
    group = MergeGroup(site.hosted, site.commit())
    run = actions.wait_for_run()

    group.destroy()

    wait_until(lambda: run.cancels, "the run to be cancelled")
    service.settle()
    assert gpu_checks(group) == [("cancelled", [])]


def conclusions(pull):
    return [run.conclusion for run in pull.gpu_checks]


def test_a_rerun_starts_the_run_that_a_lost_webhook_did_not_and_none_that_was_cancelled(
    service, site, actions
):
    site.configure(gpu={"auto": True})
    pull = site.open()

    pull.say("/ranksweep rerun")
    actions.wait_for_run()
    for command in ("cancel", "rerun"):
        pull.say(f"/ranksweep {command}")
        service.settle()

    assert (conclusions(pull), len(actions.runs)) == (["cancelled"], 1)


def test_a_rerun_approves_nothing_and_repeats_no_check(service, site, actions):
    site.configure(gpu={"auto": {"paths": ["comms/"]}})
    other, strangers = site.open(NOTES), site.open(RING, author="visitor", fork=True)

    for pull in (strangers, other, other):
        pull.say("/ranksweep rerun")
        service.settle()

    assert (conclusions(strangers), conclusions(other), actions.runs) == ([], ["neutral"], [])


def test_the_skip_label_skips_the_gpu_check_only_while_it_is_there(service, site, actions):
    site.configure(skip_label="skip")
    pull = opened(site)

    for step in (pull.label, pull.unlabel):
        step("skip")
        service.settle()

    skipped, wanting = pull.gpu_checks
    assert (conclusions(pull), actions.runs) == (["skipped", "action_required"], [])
    assert "added the label `skip`" in skipped.summary
    pull.press(wanting)
    finish(actions.wait_for_run())


def test_the_skip_label_cancels_a_run_and_only_hides_a_result(service, site, actions):
    site.configure(gpu={"auto": True}, skip_label="skip")
    pull = opened(site)
    actions.wait_for_run()

    pull.label("skip")
    service.settle()
    pull.unlabel("skip")
    finish(actions.wait_for_run(2), HANG)
    service.settle()
    for step in (pull.label, pull.unlabel):
        step("skip")
        service.settle()

    assert conclusions(pull) == ["cancelled", "skipped", "failure", "skipped", "failure"]
    assert len(actions.runs) == 2 and HANG.message in pull.gpu_checks[-1].summary


def test_a_skipped_commit_can_still_be_approved(service, site, actions):
    site.configure(branches="develop")
    pull = opened(site)

    pull.press(pull.wait_for_check(gpu=True))
    finish(actions.wait_for_run(), HANG)
    service.settle()
    pull.say("/ranksweep rerun")
    service.settle()

    assert conclusions(pull) == ["skipped", "failure"]


def test_a_skipped_branch_that_is_older_than_the_pools_is_not_blocked(service, site):
    site.hosted.set_branch("old", "HEAD~")
    site.configure(branches="main")

    pull = opened(site, base="old")
    service.settle()
    pull.change_base("main")
    service.settle()

    assert conclusions(pull) == ["skipped", "action_required"]


def test_a_commit_that_one_base_passed_over_needs_approval_for_another(service, site):
    site.hosted.set_branch("strict", "HEAD")
    site.configure(gpu={"auto": {"paths": ["comms/"]}})
    pull = opened(site, NOTES)
    service.settle()

    pull.change_base("strict")
    service.settle()

    assert conclusions(pull) == ["neutral", "action_required"]


@pytest.mark.parametrize(
    ("bases", "on_gpus"), [(["main", "old"], []), (["old", "main"], ["skipped", "action_required"])]
)
def test_a_skipped_pull_request_does_not_pass_another_with_the_same_commit(service, site, bases, on_gpus):
    site.hosted.set_branch("old", "HEAD")
    site.configure(branches="main")
    commit = site.commit()

    for base in bases:
        pull = site.hosted.open_pull(commit, base=base)
        service.settle()

    assert (pull.checks[-1].conclusion, conclusions(pull)) == ("success", on_gpus)
