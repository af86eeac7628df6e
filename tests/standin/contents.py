"""Files, and proposing a change to them through the API. New objects go to the clone, which has them all."""

import base64
import os
import subprocess
import tempfile
from dataclasses import dataclass, field

from tests.standin import shapes
from tests.standin.administration import Administration
from tests.standin.api import Listing, Refusal, operation
from tests.standin.repository import git

_PERSON = {"name": "Maintainer", "email": "maintainer@example.invalid", "date": shapes.WHEN}


@dataclass
class Proposals:
    # The head branch and the description of each pull request that was opened through the API.
    opened: dict = field(default_factory=dict)


def _found(repository, name):
    try:
        return git(repository.folder, "rev-parse", "--verify", "--quiet", "--end-of-options", name)
    except subprocess.CalledProcessError:
        raise Refusal(404, "Not Found") from None


def _write(repository, *args, text="", **env):
    who = {f"GIT_{role}_{key.upper()}": _PERSON[key] for role in ("AUTHOR", "COMMITTER") for key in _PERSON}
    env = {"PATH": os.environ["PATH"], **who, **env}
    return subprocess.check_output(
        ["git", *args], cwd=repository.clone, env=env, input=text, text=True
    ).strip()


@operation("GET", "/repos/{owner}/{repo}/contents/{path}", "contents")
def get_file(call):
    path = call.path["path"]
    sha = _found(call.repository, f"{call.query.get('ref', 'main')}:{path}")
    content = subprocess.check_output(["git", "cat-file", "blob", sha], cwd=call.repository.folder)
    return {
        **dict.fromkeys(("url", "git_url", "html_url", "download_url"), shapes.SOMEWHERE),
        "_links": dict.fromkeys(("git", "html", "self"), shapes.SOMEWHERE),
        "type": "file",
        "name": path.rpartition("/")[2],
        "path": path,
        "sha": sha,
        "size": len(content),
        "encoding": "base64",
        "content": base64.encodebytes(content).decode(),
    }


@operation("GET", "/repos/{owner}/{repo}/actions/workflows/{workflow_id}", "actions")
def get_workflow(call):
    path = f".github/workflows/{call.path['workflow_id']}"
    _found(call.repository, f"main:{path}")
    return {
        **dict.fromkeys(("url", "html_url", "badge_url"), shapes.SOMEWHERE),
        **dict.fromkeys(("created_at", "updated_at"), shapes.WHEN),
        **dict.fromkeys(("name", "node_id", "path"), path),
        "id": 1,
        "state": call.github.part(Administration).workflow_state,
    }


def _ref(repository, name):
    target = {"type": "commit", "sha": _found(repository, name), "url": shapes.SOMEWHERE}
    return {"ref": name, "node_id": "R", "url": shapes.SOMEWHERE, "object": target}


@operation("GET", "/repos/{owner}/{repo}/git/ref/{ref}", "contents")
def get_ref(call):
    return _ref(call.repository, f"refs/{call.path['ref']}")


@operation("POST", "/repos/{owner}/{repo}/git/refs", "contents", status=201)
def create_ref(call):
    if git(call.repository.folder, "for-each-ref", call.body["ref"]):
        raise Refusal(422, "Reference already exists")
    call.repository.set_ref(call.body["ref"], call.body["sha"])
    return _ref(call.repository, call.body["ref"])


def _commit(repository, sha):
    return {
        **dict.fromkeys(("url", "html_url"), shapes.SOMEWHERE),
        **dict.fromkeys(("author", "committer"), _PERSON),
        "sha": sha,
        "node_id": "C",
        "tree": {"sha": _found(repository, f"{sha}^{{tree}}"), "url": shapes.SOMEWHERE},
        "message": "",
        "parents": [],
        "verification": {"verified": False, "reason": "unsigned"}
        | dict.fromkeys(("signature", "payload", "verified_at")),
    }


@operation("GET", "/repos/{owner}/{repo}/compare/{basehead}", "contents")
def compare(call):
    base, _, head = call.path["basehead"].partition("...")
    try:
        fork_point = git(call.repository.folder, "merge-base", base, head)
    except subprocess.CalledProcessError:
        raise Refusal(404, "No common ancestor") from None
    names = git(call.repository.folder, "diff", "--name-only", "-z", fork_point, head)
    return {
        **dict.fromkeys(("url", "html_url", "permalink_url", "diff_url", "patch_url"), shapes.SOMEWHERE),
        **dict.fromkeys(("ahead_by", "behind_by", "total_commits"), 0),
        "base_commit": _listed_commit(call.repository, base),
        "merge_base_commit": _listed_commit(call.repository, fork_point),
        "status": "diverged",
        "commits": [],
        "files": [shapes.changed_file(path, None) for path in names.split("\0")[:-1][:300]],
    }


def _listed_commit(repository, sha):
    return {
        **dict.fromkeys(("url", "html_url", "comments_url"), shapes.SOMEWHERE),
        **dict.fromkeys(("author", "committer"), shapes.user("maintainer")),
        "sha": sha,
        "node_id": "C",
        "commit": {**_commit(repository, sha), "comment_count": 0},
        "parents": [],
    }


@operation("GET", "/repos/{owner}/{repo}/git/commits/{commit_sha}", "contents")
def get_git_commit(call):
    return _commit(call.repository, call.path["commit_sha"])


@operation("POST", "/repos/{owner}/{repo}/git/commits", "contents", status=201)
def create_commit(call):
    parents = [word for parent in call.body["parents"] for word in ("-p", parent)]
    sha = _write(call.repository, "commit-tree", call.body["tree"], *parents, text=call.body["message"])
    return _commit(call.repository, sha)


@operation("POST", "/repos/{owner}/{repo}/git/trees", "contents", status=201)
def create_tree(call):
    entries = call.body["tree"]
    has_workflow = any(entry["path"].startswith(".github/workflows/") for entry in entries)
    if has_workflow and "workflows" not in call.github.auth.user_permissions:
        raise Refusal(403, "Resource not accessible by personal access token")
    with tempfile.TemporaryDirectory() as folder:
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        _write(call.repository, "read-tree", call.body.get("base_tree", "--empty"), **index)
        for entry in entries:
            blob = _write(call.repository, "hash-object", "-w", "--stdin", text=entry["content"])
            cached = f"{entry['mode']},{blob},{entry['path']}"
            _write(call.repository, "update-index", "--add", "--cacheinfo", cached, **index)
        return {"sha": _write(call.repository, "write-tree", **index), "tree": [], "truncated": False}


def _pull(github, pull):
    shape = shapes.pull(pull)
    shape["html_url"] = f"{github.url}/{pull.repository.name}/pull/{pull.number}"
    if pull in (opened := github.part(Proposals).opened):
        shape["head"]["ref"], shape["body"] = opened[pull]
    return shape


@operation("GET", "/repos/{owner}/{repo}/pulls", "pull_requests")
def list_pulls(call):
    state = call.query.get("state", "open")
    pulls = reversed(list(call.repository.pulls.values()))
    return Listing([_pull(call.github, pull) for pull in pulls if state in ("all", pull.state)])


@operation("POST", "/repos/{owner}/{repo}/pulls", "pull_requests", status=201)
def create_pull(call):
    opened, branch = call.github.part(Proposals).opened, call.body["head"]
    if any(
        pull.state == "open" and opened.get(pull, [""])[0] == branch
        for pull in call.repository.pulls.values()
    ):
        raise Refusal(422, "A pull request already exists")
    pull = call.repository.open_pull(_found(call.repository, f"refs/heads/{branch}"), base=call.body["base"])
    opened[pull] = (branch, call.body.get("body"))
    return _pull(call.github, pull)
