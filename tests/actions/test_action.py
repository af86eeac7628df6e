"""The composite action, with its own steps really run."""

import os
import re
import sys
from pathlib import Path

import pytest

from bot.actions import action
from bot.model import Finding, Report
from tests.actions.test_whole_checkout import add_submodule
from tests.projects import LOSSY
from tests.standin.runner import hand_to_another_user, local_requirement, run_action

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
        # The step sets it for the rest of its process.
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        for name in ("base", "paths", "counts", "python", "gpu", "shard", "merge"):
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


@pytest.fixture
def merged(repo, tmp_path, monkeypatch):
    """Clones a pull request's merge commit. Since the event's base, another commit has brought a fault in."""
    old = repo.commit({".github/ranksweep.yml": "fail_on: [error, warning]"})
    head = repo.commit({"notes.txt": "hello"})
    repo.git("switch", "-qc", "merge", old)
    tip = repo.commit({"shares.py": LOSSY})
    repo.git("merge", "-q", "--no-ff", "--no-edit", head)
    monkeypatch.setenv("PULL_BASE", old)
    monkeypatch.setenv("PULL_HEAD", head)

    def clone(*options):
        repo.git("clone", "-q", *options, repo.root.as_uri(), tmp_path / "clone")
        return tmp_path / "clone", old, tip

    return clone


def written(folder):
    return Report.model_validate_json(next(folder.glob("*/report.json")).read_bytes())


@pytest.mark.parametrize("options", [[], ["--depth=1"]], ids=["whole", "shallow"])
def test_a_pull_request_is_compared_with_what_it_was_merged_into(
    merged, step, tmp_path, monkeypatch, options
):
    clone, old, tip = merged(*options)
    for name, value in hand_to_another_user(clone).items():
        monkeypatch.setenv(name, value)

    assert (step(clone, base=old), written(tmp_path).base) == ((0, []), tip)


def test_a_shallow_checkout_of_the_head_itself_has_no_fork_point(merged, step):
    clone, old, _ = merged("--depth=1", "--branch=main")

    assert step(clone, base=old)[0] == 3


@pytest.mark.parametrize("options", [[], ["--depth=1"]], ids=["whole", "shallow"])
def test_a_checkout_of_the_base_branch_is_not_taken_for_the_pull_request(merged, repo, step, options):
    """As `pull_request_target` gives by default."""
    repo.git("branch", "base", os.environ["PULL_BASE"])
    clone, old, _ = merged("--branch=base", *options)

    status, marks = step(clone, base=old)

    assert status == 3 and "does not hold the pull request" in marks[0]


def test_a_submodule_that_the_change_adds_and_the_runner_lacks_is_a_gap(repo, step, tmp_path):
    base = repo.commit()
    add_submodule(repo, "kernels")
    repo.commit()

    assert step(repo.root, base=base, python=sys.executable)[0] == 0
    report = written(tmp_path)
    assert (report.verdict, report.unchecked[0].what) == ("partly-checked", "kernels")
    assert "`submodules: true` for actions/checkout" in report.unchecked[0].why


def test_a_runner_with_nothing_installed_gets_an_environment(repo, step, tmp_path, monkeypatch, bare_runner):
    base = repo.commit({"requirements.txt": "checker"})
    repo.commit({"test_it.py": "import checker\ndef test_it(): pass"})
    for name, value in (bare_runner | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).items():
        monkeypatch.setenv(name, value)

    assert step(repo.root, base=base, counts="1,2") == (0, [])
    assert [test.outcomes for test in written(tmp_path).tests] == [{1: "passed", 2: "passed"}]


def test_the_summary_holds_the_findings_that_annotations_cannot(repo, step, tmp_path, monkeypatch):
    found = {"kind": "hang", "evidence": "reproduced", "level": "error", "line": 1, "traceback": "x" * 5000}
    findings = [Finding(**found, path=f"file{number}.py", message="It hangs") for number in range(30)]
    monkeypatch.setattr(action, "run_check", lambda *args: Report(verdict="failed", findings=findings))

    _, marked = step(repo.root, python="python")

    assert len(marked) == 10 and "21 more are not marked" in marked[-1]
    summary = (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    assert all(f"`{each.path}:1`" in summary for each in findings)


def test_the_job_that_merges_the_shards_marks_the_lines(repo, step, tmp_path):
    base = repo.commit()
    repo.commit({"shares.py": LOSSY})
    assert step(repo.root, base=base, shard="1/2") == (0, [])
    # The folder in which the first has left its report.
    (folder,) = (each.parent for each in tmp_path.glob("*/report.json"))
    status, marks = step(repo.root, merge=str(folder))
    assert status == 3
    assert "shard 2/2: its report is missing" in marks[0]
    assert marks[1].startswith("::warning file=shares.py,line=2")


def test_a_shard_with_no_test_to_run_does_not_miss_an_unchanged_submodule(repo, step, tmp_path):
    add_submodule(repo, "kernels")
    base = repo.commit()
    repo.commit({"README": "hello"})

    assert step(repo.root, base=base, shard="1/1", python=sys.executable) == (0, [])
    assert [item.what for item in written(tmp_path).unchecked] == ["the other shards"]
