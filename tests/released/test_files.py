"""A report, configs and a workflow that the release `f2e5f87` wrote, with today's code."""

import json
from pathlib import Path

import pytest

from bot.github.runs import unpack_report
from bot.policy import parse_policy
from bot.render import FORMATS
from tests.service.lane.site import WORKFLOW, Site
from tests.service.projects import FAILS_ON_TWO
from tests.standin.actions import Actions, zipped
from tests.standin.runner import local_requirement

RELEASE = Path(__file__).with_name("f2e5f87")


def known_to(old, new):
    """`new` without the keys that have been added since `old` was written."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: known_to(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(known_to, old, new))
    return new


def test_report_is_read_and_written_again_with_nothing_lost():
    text = (RELEASE / "report.json").read_text()
    old = json.loads(text)

    report = unpack_report(zipped({"report.json": text}), old["head"])

    assert known_to(old, json.loads(FORMATS["json"](report))) == old
    assert "tests/test_mixer.py" in FORMATS["markdown"](report) and report.findings[0].fix.verified


@pytest.mark.parametrize("name", ["init", "example"])
def test_config_means_what_it_meant(name):
    """The JSON is what the release made of the file, defaults included."""
    old = json.loads((RELEASE / f"config-{name}.json").read_text())

    policy = parse_policy((RELEASE / f"config-{name}.yml").read_bytes())

    assert known_to(old, policy.model_dump(mode="json")) == old


def test_workflow_still_completes_a_gpu_review(github, service, repo, tmp_path):
    service.restart(env={"RANKSWEEP_REQUIREMENT": local_requirement(tmp_path)})
    site = Site(github, repo)
    site.configure({WORKFLOW: (RELEASE / "workflow.yml").read_bytes()})
    pull = site.open(FAILS_ON_TWO)

    pull.label()
    done = github.part(Actions).wait_for_run().execute({"RANKSWEEP_SIMULATED_GPUS": "2"})

    check = pull.wait_for_check(gpu=True)
    assert check.title.startswith("Depends on the device count: 1 error"), done.log + check.summary
    assert check.title.endswith("(simulated GPUs)")
    assert [mark["path"] for mark in check.annotations] == ["tests/test_split.py"]
