"""A repository on the stand-in, and what people do in it. Each action sends the webhook that GitHub would."""

import os
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.standin import shapes
from tests.standin.waiting import wait_until

MAINTAINER = "maintainer"
GPU_LABEL = "run-multi-gpu"
GPU_CHECK = "ranksweep (GPU)"


def git(folder, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *args], cwd=folder, env=env, text=True).strip()


@dataclass
class CheckRun:
    id: int
    name: str
    head_sha: str
    external_id: str = ""
    details_url: str | None = None
    status: str = "queued"
    conclusion: str | None = None
    title: str | None = None
    summary: str | None = None
    annotations: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    edits: int = 0


@dataclass
class Comment:
    id: int
    body: str
    author: str
    app_id: int | None = None
    edits: int = 0
    reactions: set = field(default_factory=set)
    written_at: float = field(default_factory=time.time)


class Repository:
    """Serves the objects of a local clone without copying them, so a commit there can be pushed at once."""

    def __init__(self, github, name, clone, base):
        self.github, self.name, self.clone = github, name, Path(clone)
        self.id, self.installation = github.next_id(), shapes.INSTALLATION
        self.permissions = {MAINTAINER: "write"}
        self.pulls, self.checks, self.issues, self.is_public = {}, [], [], False
        # The contents of its Git LFS objects by id, and how many bytes of git's packs it has served.
        self.lfs, self.served_bytes = {}, 0
        self.folder = github.folder / "git" / f"{name}.git"
        self.folder.mkdir(parents=True)
        git(self.folder, "init", "--quiet", "--bare", "--initial-branch=main")
        store = Path(git(clone, "rev-parse", "--path-format=absolute", "--git-common-dir"))
        (self.folder / "objects/info/alternates").write_text(f"{store / 'objects'}\n")
        if (store / "shallow").exists():
            shutil.copy(store / "shallow", self.folder)
        self.set_branch("main", base)

    def set_branch(self, name, revision):
        self.set_ref(f"refs/heads/{name}", revision)

    def set_ref(self, ref, revision):
        sha = git(self.clone, "rev-parse", "--verify", f"{revision}^{{commit}}")
        git(self.folder, "update-ref", ref, sha)
        return sha

    def open_pull(self, revision="HEAD", author=MAINTAINER, base="main", fork=False, draft=False):
        number = len(self.pulls) + 1
        head = self.set_ref(f"refs/pull/{number}/head", revision)
        pull = self.pulls[number] = Pull(self, number, author, head, base, fork, draft)
        pull.send("opened", author)
        return pull

    def send(self, event, action, sender, **more):
        self.github.webhooks.send(event, {"action": action, **shapes.envelope(self, sender), **more})


@dataclass(eq=False)
class Pull:
    repository: Repository
    number: int
    author: str
    head: str
    base: str
    fork: bool
    draft: bool
    state: str = "open"
    locked: bool = False
    comments: list = field(default_factory=list)
    deleted: list = field(default_factory=list)
    # The reviews' texts, and the comments that came with them.
    reviews: list = field(default_factory=list)
    review_comments: list = field(default_factory=list)
    labels: list = field(default_factory=list)
    changed_files: int = 1
    # Each label that was added, and by whom.
    labelings: list = field(default_factory=list)

    @property
    def base_sha(self):
        # Every reply about a pull request has it, and nothing here packs refs.
        return (self.repository.folder / "refs/heads" / self.base).read_text().strip()

    @property
    def checks(self):
        """The CPU review's runs on the head commit, oldest first."""
        return [run for run in self.repository.checks if run.head_sha == self.head and run.name != GPU_CHECK]

    @property
    def gpu_checks(self):
        return [run for run in self.repository.checks if run.head_sha == self.head and run.name == GPU_CHECK]

    def wait_for_check(self, number=1, timeout=120, gpu=False):
        """The newest run on the head commit, once there are `number` of them and it is complete."""

        def complete():
            runs = self.gpu_checks if gpu else self.checks
            return len(runs) >= number and runs[-1].status == "completed" and runs[-1]

        return wait_until(complete, f"check {number} on {self.head[:7]}", timeout)

    def push(self, revision="HEAD", by=None):
        before, self.head = self.head, self.repository.set_ref(f"refs/pull/{self.number}/head", revision)
        self.send("synchronize", by, before=before, after=self.head)

    def close(self):
        self.state = "closed"
        self.send("closed")

    def reopen(self):
        self.state = "open"
        self.send("reopened")

    def convert_to_draft(self):
        self.draft = True
        self.send("converted_to_draft")

    def mark_ready(self):
        self.draft = False
        self.send("ready_for_review")

    def change_base(self, branch):
        old = {"ref": {"from": self.base}, "sha": {"from": self.base_sha}}
        self.base = branch
        self.send("edited", changes={"base": old})

    def label(self, name=GPU_LABEL, by=MAINTAINER):
        self.labels.append(name)
        self.labelings.append((name, by))
        self.send("labeled", by, label=shapes.label(name))

    def unlabel(self, name=GPU_LABEL, by=MAINTAINER):
        self.labels.remove(name)
        self.send("unlabeled", by, label=shapes.label(name))

    def press(self, run, by=MAINTAINER, button="gpu"):
        assert run.status == "completed"
        assert button in [action["identifier"] for action in run.actions]
        pressed = {"identifier": button}
        shape = shapes.check_run(self.repository, run)
        self.repository.send("check_run", "requested_action", by, check_run=shape, requested_action=pressed)

    def retitle(self):
        self.send("edited", changes={"title": {"from": "An older title"}})

    def comment(self, body, by, app_id=None):
        self.comments.append(Comment(self.repository.github.next_id(), body, by, app_id))
        return self.comments[-1]

    def say(self, body, by=MAINTAINER):
        """A comment, with its webhook."""
        comment = self.comment(body, by)
        self.repository.send("issue_comment", "created", by, **shapes.issue_comment(self, comment))
        return comment

    def edit(self, comment, body):
        changes, comment.body = {"body": {"from": comment.body}}, body
        self.repository.send(
            "issue_comment", "edited", comment.author, changes=changes, **shapes.issue_comment(self, comment)
        )

    def rerun(self, by=MAINTAINER, run=None):
        run = shapes.check_run(self.repository, run or self.checks[-1])
        self.repository.send("check_run", "rerequested", by, check_run=run)

    def rerun_all(self, by=MAINTAINER):
        self.repository.send(
            "check_suite", "rerequested", by, check_suite=shapes.check_suite(self.repository, self.head)
        )

    def send(self, action, by=None, **more):
        pull = shapes.pull(self)
        self.repository.send(
            "pull_request", action, by or self.author, number=self.number, pull_request=pull, **more
        )
