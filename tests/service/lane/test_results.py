"""Both lanes on one pull request."""

import json

import pytest

from bot.model import Unchecked
from tests.service.lane.site import HANG, TEST, finish
from tests.service.projects import DOCS, FAILS_ON_TWO, PASSING
from tests.standin.runner import local_requirement

ON_CPU = {"platform": "cpu", "devices": None}
DEPENDENTS = """
    import os

    count = len(os.environ["RANKSWEEP_DEVICES"].split(","))
    fault = '<failure message="the ring does not close"/>' if count > 2 else ""
    with open("junit.xml", "w") as out:
        out.write(f'<testsuite><testcase classname="ring" name="all_reduce">{fault}</testcase></testsuite>')
    """


@pytest.fixture
def in_actions(service, site, repo):
    """A pull request whose CPU review is the first workflow run, on a service with no interpreter."""
    service.restart(env={"RANKSWEEP_PYTHON": ""})
    site.configure(executor="actions")
    return site.hosted.open_pull(repo.commit(FAILS_ON_TWO))


@pytest.mark.parametrize("first", ["cpu", "gpu"])
def test_whichever_lane_ends_first_one_comment_shows_both(service, in_actions, actions, first):
    pull, on_cpu = in_actions, actions.wait_for_run()
    pull.label()
    on_gpu = actions.wait_for_run(2)
    other = HANG.model_copy(update={"path": "mesh.py"})
    endings = [lambda: finish(on_cpu, other, **ON_CPU), lambda: finish(on_gpu, HANG, platform="simulated")]

    endings.pop(first == "gpu")()
    pull.wait_for_check(gpu=first == "gpu")
    endings.pop()()
    service.settle()

    (comment,) = pull.comments
    assert comment.edits == 1
    assert "| Devices | CPU 1 | CPU 2 | GPU 1 | GPU 2 |" in comment.body
    assert "`mesh.py:7` Seen on CPU." in comment.body
    assert "`ring.py:7` Seen on simulated GPUs." in comment.body
    assert "simulated" in pull.gpu_checks[0].title
    assert (on_cpu.inputs["lane"], on_cpu.inputs["runs_on"]) == ("cpu", '["ubuntu-latest"]')


def test_tests_that_need_a_gpu_are_named_and_sent_there(service, in_actions, actions):
    pull = in_actions
    left = [Unchecked(what=TEST, why="needs a GPU", needs_gpu=True), Unchecked(what="slow", why="skipped")]
    finish(actions.wait_for_run(), unchecked=left, **ON_CPU)
    check = pull.wait_for_check()
    assert f"Only a GPU can check:\n- `{TEST}`\n\n" in check.summary
    assert "add the label `run-multi-gpu`" in check.summary

    pull.press(check)

    assert json.loads(actions.wait_for_run(2).inputs["also"]) == [TEST]


def test_gpu_finding_is_not_called_resolved_by_a_clean_cpu_review(service, site, in_actions, actions):
    pull = in_actions
    finish(actions.wait_for_run(), **ON_CPU)
    pull.label()
    finish(actions.wait_for_run(2), HANG)
    service.settle()

    pull.push(site.commit())
    finish(actions.wait_for_run(3), **ON_CPU)
    service.settle()
    assert "**Not rechecked on GPUs.**" in pull.comments[0].body

    pull.press(pull.checks[0])
    finish(actions.wait_for_run(4))
    service.settle()
    assert ["**Resolved.**" in comment.body for comment in pull.comments] == [True]


def test_push_cancels_a_cpu_review_that_runs_in_actions(service, site, in_actions, actions):
    old = actions.wait_for_run()

    in_actions.push(site.commit())
    finish(actions.wait_for_run(2), **ON_CPU)

    assert in_actions.wait_for_check().conclusion == "success"
    assert old.cancels == ["cancel"]


def test_without_an_interpreter_strangers_get_the_rules(service, site, repo, actions):
    service.restart(env={"RANKSWEEP_PYTHON": ""})
    site.configure(executor="actions")
    pull = site.hosted.open_pull(repo.commit(DOCS), author="visitor", fork=True)

    assert "by the rules alone" in pull.wait_for_check().title
    assert actions.runs == []


def test_cpu_review_runs_in_the_shipped_workflow(service, site, repo, actions, tmp_path):
    service.restart(env={"RANKSWEEP_PYTHON": "", "RANKSWEEP_REQUIREMENT": local_requirement(tmp_path)})
    site.configure(executor="actions")
    pull = site.hosted.open_pull(repo.commit(PASSING))

    done = actions.wait_for_run().execute()

    check = pull.wait_for_check()
    assert check.title == "No findings in 1 test on 1 and 2 devices", done.log + check.summary
    assert (check.conclusion, service.reviewer.asked) == ("success", [])


@pytest.mark.slow
def test_downstream_suite_that_fails_only_above_two_devices(service, site, repo, actions, tmp_path):
    """From the label to the comment, through the steps of the workflow that is shipped."""
    service.restart(env={"RANKSWEEP_REQUIREMENT": local_requirement(tmp_path)})
    suite = {"name": "dependents", "command": "python dependents.py", "junit": "junit.xml", "counts": [2, 4]}
    sound = {"dependents.py": DEPENDENTS.replace("count > 2", "False")}
    site.configure(sound, downstream=[{**suite, "paths": ["dependents.py"]}])
    pull = site.hosted.open_pull(repo.commit({"dependents.py": DEPENDENTS}))
    assert pull.wait_for_check().conclusion == "success"

    pull.label()
    done = actions.wait_for_run().execute({"RANKSWEEP_SIMULATED_GPUS": "8"})

    check = pull.wait_for_check(gpu=True)
    assert check.title.startswith("Depends on the device count: 1 error"), done.log + check.summary
    assert (check.conclusion, check.title.endswith("(simulated GPUs)")) == ("failure", True)
    (comment,) = pull.comments
    (row,) = [line for line in comment.body.splitlines() if line.startswith("| `downstream:dependents::")]
    assert row.endswith("| ✓ | **✗** |")
    assert "the ring does not close" in comment.body
    assert "nothing ran on a real GPU" in comment.body
