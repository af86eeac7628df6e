"""actionlint and zizmor, on the workflow as a repository gets it and on the action."""

import subprocess
from pathlib import Path

import pytest
import yaml

from bot.actions import workflow_text

ACTION = (Path(__file__).parents[2] / "action.yml").read_text()


@pytest.fixture(params=[False, True], ids=["github.com", "Enterprise Server"])
def enterprise_server(request):
    return request.param


@pytest.fixture
def lint(repo, enterprise_server):
    # actionlint reads only the metadata of an action that a workflow uses, so it gets the steps as a job too.
    action = yaml.safe_load(ACTION)
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    jobs = {
        "uses": {"runs-on": "ubuntu-latest", "steps": [{"uses": "./", "with": {"gpu": "true"}}]},
        "steps": {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]},
    }
    user = {"on": {"workflow_call": {"inputs": inputs}}, "permissions": {}, "jobs": jobs}
    files = {"ranksweep.yml": workflow_text(enterprise_server), "user.yml": yaml.safe_dump(user)}
    repo.write({"action.yml": ACTION, **{f".github/workflows/{name}": text for name, text in files.items()}})

    def lint(*command):
        done = subprocess.run(command, cwd=repo.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return lint


def test_actionlint_passes(lint, enterprise_server):
    # The key is newer than actionlint 1.7.12.
    lint("actionlint", *([] if enterprise_server else ["-ignore", 'unexpected key "cache-mode"']))


def test_zizmor_passes(lint):
    lint("zizmor", "--offline", "--strict-collection", "action.yml", ".github/workflows/ranksweep.yml")


def test_the_documented_matrix_of_shards_passes_actionlint(repo):
    text = (Path(__file__).parents[2] / "docs/actions.md").read_text().partition("### A matrix of shards")[2]
    workflow = text.split("```")[1].removeprefix("yaml\n").replace("OWNER/ranksweep@COMMIT", "./")
    repo.write({"action.yml": ACTION, ".github/workflows/shards.yml": workflow})
    done = subprocess.run(["actionlint"], cwd=repo.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
