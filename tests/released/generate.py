"""Writes the files of `f2e5f87/` by using that release. The tests read those files, and never run this.

It imports the release's own modules, so run it in a checkout of that commit, with that checkout's Python:

    .venv/bin/python - FOLDER < PATH/TO/generate.py
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bot.policy import CONFIG_PATH, parse_policy
from examples.demo import NEW_TEST, PROJECT, TEST_FILE
from tests.conftest import Repo
from tests.standin import StandIn, serving, wait_until
from tests.standin.actions import Actions
from tests.standin.merge_queue import MergeGroup
from tests.standin.runner import local_requirement

WORKFLOW = ".github/workflows/ranksweep.yml"


def write_configs(repo, out):
    ci = "on: push\njobs: {test: {runs-on: [self-hosted, a100-x4]}}\n"
    repo.commit({".github/workflows/ci.yml": ci, "kernels.py": "import scan_cuda\n", CONFIG_PATH: None})
    subprocess.run([sys.executable, "-m", "bot", "init"], cwd=repo.root, check=True)
    shutil.copy(repo.root / WORKFLOW, out / "workflow.yml")
    for name, file in (("init", repo.root / CONFIG_PATH), ("example", Path("config/ranksweep.yml"))):
        shutil.copy(file, out / f"config-{name}.yml")
        understood = parse_policy(file.read_bytes()).model_dump(mode="json")
        (out / f"config-{name}.json").write_text(json.dumps(understood, indent=1) + "\n")
    repo.commit({CONFIG_PATH: (PROJECT / CONFIG_PATH).read_bytes()})


def use_the_service(github, repo, scratch):
    def commit(files):
        repo.git("checkout", "-q", "--detach", "main")
        return repo.commit(files)

    def shows(pull, title):
        wait_until(lambda: pull.gpu_checks and pull.gpu_checks[-1].title == title, title)

    hosted, actions = github.add_repository("acme/mixer", repo.root), github.part(Actions)
    with serving(github, env={"RANKSWEEP_REQUIREMENT": local_requirement(scratch)}):
        finished = hosted.open_pull(commit({TEST_FILE: (PROJECT / TEST_FILE).read_text() + NEW_TEST}))
        wait_until(lambda: finished.review_comments, "the suggestion")
        finished.label()
        actions.wait_for_run().execute({"RANKSWEEP_SIMULATED_GPUS": "4"})
        finished.wait_for_check(gpu=True)
        for title in ("Waiting for a runner", "Position 1 in the queue"):
            pull = hosted.open_pull(commit({"README.md": title}))
            pull.wait_for_check()
            pull.label()
            shows(pull, title)
        slow = hosted.open_pull(commit({"test_slow.py": "import time\ndef test_slow(): time.sleep(50)\n"}))
        wait_until(lambda: slow.checks and slow.checks[0].status == "in_progress", "the sweep")
    with serving(github, command=("serve", "--no-worker")):
        hosted.open_pull(commit({"README.md": "Not triaged yet."}), author="stranger", fork=True)
        hosted.pulls[5].say(f"/ranksweep approve {hosted.pulls[5].head}")
        MergeGroup(hosted, commit({"README.md": "In the merge queue."}))
    return hosted, actions.runs[-1]


def main(out, scratch):
    repo = Repo(scratch / "repo")
    shutil.copytree(PROJECT, repo.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    write_configs(repo, out)
    with StandIn(scratch / "github") as github:
        hosted, run = use_the_service(github, repo, scratch)
    dump = "\n".join(sqlite3.connect(github.folder / "ranksweep.db").iterdump())
    (out / "database.sql").write_text(dump + "\n")
    history = subprocess.check_output(["git", "fast-export", "--all"], cwd=hosted.folder)
    (out / "repository.fast-export").write_bytes(history)
    state = {
        "time": time.time(),
        "next_id": github.next_id(),
        "repository": hosted.id,
        "checks": [{**vars(check), "summary": None, "details_url": None} for check in hosted.checks],
        "pulls": [
            {name: getattr(pull, name) for name in ("number", "author", "head", "fork", "labels")}
            for pull in hosted.pulls.values()
        ],
        "comments": {
            number: [{**vars(comment), "reactions": []} for comment in pull.comments]
            for number, pull in hosted.pulls.items()
        },
        "suggestion": {**vars(hosted.pulls[1].review_comments[0]), "pull": 1},
        "run": {"id": run.id, "sha": run.sha, "title": run.title, "inputs": {"head": run.inputs["head"]}},
    }
    (out / "github.json").write_text(json.dumps(state, indent=1) + "\n")
    repo.git("checkout", "-q", hosted.pulls[1].head)
    repo.searches = True
    (out / "report.json").write_text(repo.check("--base", "main", "--format", "json").stdout)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
