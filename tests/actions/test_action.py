"""The composite action, with its own steps really run."""

import os
import re
from pathlib import Path

import pytest

from bot.actions import action
from bot.model import Report
from tests.projects import LOSSY
from tests.standin.runner import local_requirement, run_action

ROOT = Path(__file__).parents[2]


def commands(log):
    """The lines that a runner acts on."""
    live = re.sub(r"::stop-commands::(\w+)\n.*?\n::\1::\n", "", log, flags=re.DOTALL)
    return [line for line in live.splitlines() if line.lstrip().startswith("::") or "##[" in line]


def test_a_finding_is_annotated_summarised_and_fails_the_step(repo, tmp_path):
    base = repo.commit({".github/ranksweep.yml": "fail_on: [error, warning]"})
    repo.commit({"a,b: 100%\n::error::x.py": LOSSY})
    inputs = {"requirement": local_requirement(tmp_path), "counts": "1,2", "gpu": "FALSE"}
    run = run_action(
        ROOT, inputs, repo.root, tmp_path / "runner", context={"github.event.pull_request.base.sha": base}
    )
    assert (run.status, run.outputs["verdict"]) == (1, "failed"), run.log
    annotation, gap = commands(run.log)
    assert gap.startswith("::notice file=a%2Cb")
    assert annotation.startswith(
        "::warning file=a%2Cb%3A 100%25%0A%3A%3Aerror%3A%3Ax.py,line=2,title=dropped-tokens (suspected)::"
    )
    assert "%0ASee it: ranksweep check" in annotation
    assert run.summary.startswith("**Depends on the device count: 1 warning")
    report = Report.model_validate_json(Path(run.outputs["report"]).read_bytes())
    assert (report.base, report.counts) == (base, (1, 2))


@pytest.fixture
def step(tmp_path, monkeypatch, capsys):
    """The main step alone."""

    def run(folder, **inputs):
        monkeypatch.chdir(folder)
        for name in ("base", "paths", "counts", "python", "gpu"):
            monkeypatch.setenv(f"INPUT_{name.upper()}", inputs.get(name, ""))
        for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
            monkeypatch.setenv(name, str(tmp_path / name))
        monkeypatch.setenv("RUNNER_TEMP", str(tmp_path))
        return action.main(os.environ), commands(capsys.readouterr().out)

    return run


def test_a_clean_change_passes_in_silence(repo, step):
    repo.write({"README": "hello"})
    assert step(repo.root, base="0" * 40) == (0, [])


def test_a_shallow_checkout_is_never_green(repo, step, tmp_path):
    repo.commit()
    repo.git("clone", "-q", "--depth=1", repo.root.as_uri(), tmp_path / "shallow")
    status, (annotation,) = step(tmp_path / "shallow")
    assert status == 3
    assert annotation.startswith("::error title=ranksweep::Could not check%0A")
    assert "fetch-depth: 0" in annotation
