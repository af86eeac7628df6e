"""The shipped workflow, with its own steps really run."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from bot.actions import workflow_text
from bot.actions.environment import Environment
from bot.actions.job import PREFIX
from bot.model import Report
from bot.policy import Policy
from tests.conftest import Repo
from tests.projects import COUNT
from tests.sandbox.test_environment import wheel
from tests.standin.runner import local_requirement, run_workflow

HEAD = "a" * 40


def inputs(**given):
    fixed = {
        "job": "job-1",
        "lane": "gpu",
        "pull": "7",
        "runs_on": '["self-hosted", "a100"]',
        "timeout": "30",
    }
    return {**fixed, "head": HEAD, "base": HEAD, **given}


def uploaded(run):
    assert list(run.artifacts) == ["ranksweep-report"], run.log
    return Report.model_validate_json(run.artifacts["ranksweep-report"]["report.json"])


def test_a_forks_commit_is_checked_under_the_bases_config_and_reported(repo, tmp_path):
    hostile = "old/test_$(touch pwned) 'x'.py"
    base = repo.commit({"devices.py": COUNT, hostile: "def test_old(): pass"})
    repo.git("switch", "-q", "--detach")
    test = "import pytest\nfrom devices import count\n\ndef test_it():\n    assert count() < 2"
    # Neither the commit's own config nor its package named like ours has a say.
    head = repo.commit(
        {"test_it.py": test, ".github/ranksweep.yml": "counts: [1]", "bot/__init__.py": "1 / 0"}
    )
    repo.git("update-ref", "refs/pull/7/head", head)
    config = json.dumps({"counts": [1, 2], "exclude": ["test_it.py"], "paths": ["old/"]})
    given = inputs(
        head=head, base=base, config=config, also=json.dumps([hostile]), version=local_requirement(tmp_path)
    )
    run = run_workflow(
        workflow_text(), given, repo.root, tmp_path / "runner", {"RANKSWEEP_SIMULATED_GPUS": "2"}
    )
    report = uploaded(run)
    assert (run.conclusion, run.title, run.labels) == (
        "success",
        "ranksweep gpu #7 job-1",
        ["self-hosted", "a100"],
    )
    assert (report.head, report.base, report.platform) == (head, base, "simulated")
    assert [(test.id, test.outcomes) for test in report.tests] == [
        (f"{hostile}::test_old", {1: "passed", 2: "passed"})
    ]
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.slow
@pytest.mark.parametrize("enterprise_server", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_review_in_a_container_with_no_setup(repo, tmp_path, bare_runner, enterprise_server):
    """The checkout is another user's, and has two commits and a submodule."""
    library = Repo(tmp_path / "library")
    library.commit({"most.txt": "2"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.root.as_uri(), "library")
    test = """
        import checker
        from devices import count

        def test_it():
            assert count() <= int(open("library/most.txt").read()) - {}
    """
    base = repo.commit({"devices.py": COUNT, "requirements.txt": "checker", "test_it.py": test.format(0)})
    repo.commit()
    head = repo.commit({"test_it.py": test.format(1)})
    runner = {"container": {"image": "python:3.12"}, "submodules": True, "lfs": True}
    config = json.dumps({"counts": [1, 2], "fix_budget": 0, "runner": runner})
    given = inputs(lane="cpu", head=head, base=base, config=config, version=local_requirement(tmp_path))

    run = run_workflow(workflow_text(enterprise_server), given, repo.root, tmp_path / "runner", bare_runner)

    report = uploaded(run)
    assert [(each.level, each.path, each.introduced) for each in report.findings] == [
        ("error", "test_it.py", True)
    ], run.log
    assert (run.conclusion, report.verdict, report.base) == ("success", "failed", base)
    assert (run.container, run.checkout["lfs"]) == (runner["container"], "true")
    assert sorted((tmp_path / "runner/workspace/.git/shallow").read_text().split()) == sorted([base, head])


def test_a_gpu_runner_keeps_the_gpu_builds_and_gets_the_plugin_for_jax(repo, tmp_path, bare_runner):
    index = tmp_path / "wheels"
    for name in ("triton", "jax-cuda12-plugin", "cpu-kernels", "gpu-kernels"):
        wheel(index, name)
    wheel(index, "jax", requires=['jax-cuda12-plugin; extra == "cuda12"'])
    wheel(index, "torch", "2.0", ["triton"])
    project = """
        [project]
        name = "mixer"
        version = "1"
        dependencies = ["jax", "torch"]
        optional-dependencies = { cpu = ["cpu-kernels"], gpu = ["gpu-kernels"] }
    """
    repo.commit({"pyproject.toml": project})
    env = {**os.environ, **bare_runner, "UV_TORCH_BACKEND": "none"}

    python = Environment(repo.root, tmp_path / "env", Policy(), True, env, 120).build()

    installed = {path.name.partition("-")[0] for path in python.parents[1].glob("lib/*/*/*.dist-info")}
    assert installed == {"jax", "jax_cuda12_plugin", "torch", "triton", "gpu_kernels", "mixer", "pytest"}


@pytest.mark.parametrize(
    ("listed", "on_gpus", "is_built"),
    [
        ("PyTest>=7  # ours\r\nflash-attn\r\nchecker; python_version < '3'\r\n-r more.txt", False, False),
        ("torch>=2", True, True),
        ("checker[all]==1", False, True),
        ("checker", True, False),
        ("on-no-index", False, False),
    ],
    ids=["complete", "no framework", "incomplete", "incomplete on GPUs", "cannot be built"],
)
def test_a_runners_own_python_serves_unless_it_lacks_something(
    repo, tmp_path, bare_runner, listed, on_gpus, is_built
):
    wheel(tmp_path / "wheels", "torch", "2.0")
    repo.commit({"requirements.txt": listed.encode(), "more.txt": "", "torch/__init__.py": ""})
    next((tmp_path / "bare").glob("lib/*/site-packages")).joinpath("pytest.py").touch()
    env = {**os.environ, **bare_runner, "UV_TORCH_BACKEND": "none"}

    python = Environment(repo.root, tmp_path / "env", Policy(), on_gpus, env, 120).python()

    assert (python is not None) is is_built


def test_enterprise_server_gets_only_what_it_has():
    (job,) = yaml.safe_load(workflow_text(enterprise_server=True))["jobs"].values()
    used = {step["uses"]: step["with"] for step in job["steps"] if "uses" in step}
    assert list(used) == ["actions/checkout@v4", "actions/upload-artifact@v3-node20"]
    assert "cache-mode" not in job and "overwrite" not in used["actions/upload-artifact@v3-node20"]


def test_a_runner_that_cannot_install_ranksweep_still_uploads_the_cause(tmp_path):
    run = run_workflow(workflow_text(), inputs(version="/gone.whl"), tmp_path, tmp_path / "runner")
    report = uploaded(run)
    assert (run.conclusion, report.verdict, report.head) == ("failure", "could-not-check", HEAD)
    assert report.unchecked[0].why.startswith("ranksweep could not be installed")


def test_no_script_holds_an_expression_and_nothing_is_secret():
    (job,) = yaml.safe_load(workflow_text())["jobs"].values()
    assert not [step for step in job["steps"] if "${{" in step.get("run", "")]
    assert (job["permissions"], job["cache-mode"]) == ({"contents": "read"}, "none")
    assert "secrets." not in workflow_text()


@pytest.fixture
def job(repo, tmp_path, monkeypatch):
    """The workflow's main step alone."""

    def run(**given):
        head = repo.git("rev-parse", "HEAD")
        given = {
            "lane": "cpu",
            "head": head,
            "base": head,
            "timeout": "30",
            "config": "{}",
            "also": "[]",
            **given,
        }
        for name, text in given.items():
            monkeypatch.setenv(PREFIX + name.upper(), text)
        command = [sys.executable, "-I", "-m", "bot.actions.job", tmp_path / "report.json"]
        status = subprocess.run(command, cwd=repo.root, capture_output=True).returncode
        report = Report.model_validate_json((tmp_path / "report.json").read_bytes())
        assert (status, report.verdict, report.head) == (3, "could-not-check", given["head"])
        return report.unchecked[0].why

    return run


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"head": HEAD}, "not the approved commit"),
        ({"also": "tests/"}, "the workflow's input `also` is wrong"),
        ({"base": HEAD}, "no such commit"),
        ({"config": '{"runner": {"container": "cuda"}}'}, "the workflow is too old"),
    ],
)
def test_a_wrong_input_is_could_not_check(job, given, cause):
    assert cause in job(**given)


def test_a_failed_setup_gives_its_last_words_from_an_environment_of_its_own(job, tmp_path, monkeypatch):
    # Putting pip into the environment would take seconds.
    (tmp_path / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@" --without-pip')
    (tmp_path / "python3").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    setup = "python -c 'import sys; print(sys.prefix)'\necho no such package >&2\n(exit 4)\necho not reached"
    why = job(config=json.dumps({"setup": setup}))
    assert why.startswith(f"`setup` ended with status 4: {tmp_path}")
    assert why.endswith("/env no such package")
    config = {
        "setup": 'grep ^include-system "$VIRTUAL_ENV/pyvenv.cfg"; false',
        "runner": {"container": "cuda"},
    }
    assert job(config=json.dumps(config), revision="2").endswith("include-system-site-packages = true")
