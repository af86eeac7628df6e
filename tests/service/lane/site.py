"""A repository with GPU runners, and ready-made reports for its runs."""

import itertools
import json

from bot.actions import workflow_text
from bot.model import Finding, Report, SweptTest
from tests.service.projects import CONFIG
from tests.standin import wait_until
from tests.standin.actions import zipped

WORKFLOW = ".github/workflows/ranksweep.yml"
POOL = {"name": "big", "runs_on": ["self-hosted", "x8"], "gpus": 8}
TEST = "tests/test_ring.py::test_exchange"
HANG = Finding(
    kind="hang",
    evidence="reproduced",
    level="error",
    path="ring.py",
    line=7,
    message="1 test passes on 1 device and hangs on 2",
    tests=[TEST],
)


class Site:
    def __init__(self, github, repo, name="acme/mixer"):
        self.github, self.repo, self._serial = github, repo, itertools.count()
        self.hosted = github.add_repository(name, repo.root, repo.commit({WORKFLOW: workflow_text()}))
        self.hosted.permissions |= {"helper": "triage", "visitor": "read"}
        self.configure()

    def configure(self, files=None, gpu=None, **config):
        """Commits to the base branch."""
        usual = {"counts": [1, 2], "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}}
        text = json.dumps({**usual, "gpu": {"pools": [POOL], **(gpu or {})}, **config})
        self.hosted.set_branch("main", self.repo.commit({CONFIG: text, **(files or {})}))

    def commit(self):
        """One of its own on top of the base branch, which changes nothing."""
        base = self.repo.git("rev-parse", "HEAD")
        message = f"{self.hosted.name} {next(self._serial)}"
        return self.repo.git("commit-tree", f"{base}^{{tree}}", "-p", base, "-m", message)

    def open(self, files=None, **how):
        """The service does not hear of it, which spares the test a review on CPU."""
        with self.github.webhooks.held():
            return self.hosted.open_pull(self.repo.commit(files) if files else self.commit(), **how)


def report(head, /, *findings, **changes):
    outcomes = {1: "passed", 2: "timed-out" if findings else "passed"}
    usual = {"head": head, "platform": "cuda", "devices": 8, "counts": [1, 2], "findings": findings}
    verdict = "failed" if findings else "passed"
    return Report(
        **{**usual, "verdict": verdict, "tests": [SweptTest(id=TEST, outcomes=outcomes)], **changes}
    )


def finish(run, *findings, **changes):
    run.upload(zipped({"report.json": report(run.inputs["head"], *findings, **changes).model_dump_json()}))
    run.complete()


def wait_for_title(pull, title):
    wait_until(lambda: pull.gpu_checks and pull.gpu_checks[-1].title == title, f"the check to say {title}")
