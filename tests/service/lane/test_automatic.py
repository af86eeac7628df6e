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
