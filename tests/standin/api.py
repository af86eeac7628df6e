"""The REST operations that the App uses, with the rules that the OpenAPI description leaves out."""

import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime

from aiohttp import web

from tests.standin import shapes
from tests.standin.repository import CheckRun, git

OPERATIONS = []
PAGES = []


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


@dataclass(frozen=True)
class Call:
    github: object
    repository: object
    path: dict
    query: dict
    body: dict | None


@dataclass(frozen=True)
class Listing:
    """Items that the server cuts into pages, under `key` if GitHub wraps them."""

    items: list
    key: str | None = None
    # Where the next page starts, for a list that is paged by cursor and is cut already.
    cursor: str | None = None


def operation(method, template, permission=None, status=200):
    """With no permission, the caller must be the App itself."""

    def register(handler):
        OPERATIONS.append((method, template, permission, status, handler))
        return handler

    return register


def page(method, template):
    """A route outside the API. Its handler is a coroutine of the stand-in and the request."""

    def register(handler):
        PAGES.append((method, template, handler))
        return handler

    return register


def _require(condition, message):
    if not condition:
        raise Refusal(422, message)


def _one(things):
    for thing in things:
        return thing
    raise Refusal(404, "Not Found")


def _pull(call, name):
    return _one(pull for pull in list(call.repository.pulls.values()) if str(pull.number) == call.path[name])


@operation("POST", "/app/installations/{installation_id}/access_tokens", status=201)
def create_token(call):
    known = {shapes.INSTALLATION, *(each.installation for each in list(call.github.repositories.values()))}
    if int(call.path["installation_id"]) not in known:
        raise Refusal(404, "Not Found")
    scope, installation = call.body or {}, int(call.path["installation_id"])
    covered = [each for each in list(call.github.repositories.values()) if each.installation == installation]
    named = [each.id for each in covered if each.name.partition("/")[2] in scope.get("repositories", ())]
    if len(named) < len(scope.get("repositories", ())):
        raise Refusal(422, "There is at least one repository that is not accessible to the installation")
    token, expiry = call.github.auth.mint(scope.get("repository_ids") or named)
    call.github.auth.narrowed[token] = scope.get("permissions")
    return {"token": token, "expires_at": f"{datetime.fromtimestamp(expiry, UTC):%Y-%m-%dT%H:%M:%SZ}"}


@operation("GET", "/repos/{owner}/{repo}/pulls/{pull_number}", "pull_requests")
def get_pull(call):
    return shapes.pull(_pull(call, "pull_number"))


@operation("GET", "/repos/{owner}/{repo}/collaborators/{username}/permission", "metadata")
def get_permission(call):
    login = call.path["username"]
    # An App has `none`, whatever it may do. Copilot is no user at all.
    role = "none" if login.endswith("[bot]") else call.repository.permissions.get(login)
    if role is None:
        raise Refusal(404, "Not Found")
    permission = {"maintain": "write", "triage": "read"}.get(role, role)
    user = {**shapes.user(call.path["username"]), "role_name": role}
    return {"permission": permission, "role_name": role, "user": user}


@operation("POST", "/repos/{owner}/{repo}/check-runs", "checks", status=201)
def create_check(call):
    try:
        git(call.repository.folder, "rev-parse", "--verify", "--quiet", call.body["head_sha"] + "^{commit}")
    except subprocess.CalledProcessError:
        raise Refusal(422, "No commit found for SHA") from None
    run = CheckRun(call.github.next_id(), call.body["name"], call.body["head_sha"])
    _apply(run, call.body)
    call.repository.checks.append(run)
    return shapes.check_run(call.repository, run)


@operation("GET", "/repos/{owner}/{repo}/check-runs/{check_run_id}", "checks")
def get_check(call):
    return shapes.check_run(call.repository, _check(call))


@operation("PATCH", "/repos/{owner}/{repo}/check-runs/{check_run_id}", "checks")
def update_check(call):
    _check(call).edits += 1
    _apply(_check(call), call.body)
    return get_check(call)


@operation("GET", "/repos/{owner}/{repo}/commits/{ref}/check-runs", "checks")
def list_checks(call):
    runs = [
        run
        for run in call.repository.checks
        if run.head_sha == call.path["ref"]
        and call.query.get("check_name") in (None, run.name)
        and call.query.get("app_id") in (None, str(shapes.APP_ID))
    ]
    if call.query.get("filter") != "all":
        runs = list({run.name: run for run in runs}.values())
    return Listing([shapes.check_run(call.repository, run) for run in reversed(runs)], "check_runs")


def _check(call):
    return _one(run for run in call.repository.checks if str(run.id) == call.path["check_run_id"])


def _apply(run, body):
    status = "completed" if "conclusion" in body else body.get("status", run.status)
    _require(status in ("queued", "in_progress", "completed"), "Only GitHub Actions may set this status")
    _require(body.get("status") != "completed" or "conclusion" in body, "A completed run needs a conclusion")
    _require(body.get("conclusion") != "stale", "Only GitHub may mark a run stale")
    if "output" in body:
        output = body["output"]
        _require(output.get("title") and output.get("summary"), "An output needs a title and a summary")
        _require(len(output["summary"].encode()) <= 65_535, "The summary is too long")
        annotations = output.get("annotations", [])
        _require(len(annotations) <= 50, "No more than 50 annotations at a time")
        for annotation in annotations:
            _require(annotation["path"] and annotation["message"], "An annotation needs a path and a message")
            _require(
                1 <= annotation["start_line"] <= annotation["end_line"], "An annotation's lines are wrong"
            )
            _require(len(annotation.get("title", "")) <= 255, "An annotation's title is too long")
            _require(len(annotation["message"].encode()) <= 64_000, "An annotation's message is too long")
        run.title, run.summary = output["title"], output["summary"]
        run.annotations += annotations
    _require(len(body.get("actions", ())) <= 3, "No more than 3 actions")
    run.actions = body.get("actions", run.actions)
    run.external_id = body.get("external_id", run.external_id)
    run.details_url = body.get("details_url", run.details_url)
    run.conclusion = body.get("conclusion", run.conclusion) if status == "completed" else None
    # Last, as another thread waits on it.
    run.status = status


@operation("GET", "/repos/{owner}/{repo}/issues/{issue_number}/comments", "pull_requests")
def list_comments(call):
    return Listing([shapes.comment(comment) for comment in _pull(call, "issue_number").comments])


@operation("POST", "/repos/{owner}/{repo}/issues/{issue_number}/comments", "pull_requests", status=201)
def create_comment(call):
    pull = _pull(call, "issue_number")
    if pull.locked:
        raise Refusal(403, "The conversation is locked")
    app_id = shapes.APP_ID if call.github.names_apps else None
    return shapes.comment(pull.comment(_comment_body(call), "ranksweep[bot]", app_id))


@operation("PATCH", "/repos/{owner}/{repo}/issues/comments/{comment_id}", "pull_requests")
def update_comment(call):
    _, comment = _comment(call)
    comment.body = _comment_body(call)
    comment.edits += 1
    return shapes.comment(comment)


@operation("DELETE", "/repos/{owner}/{repo}/issues/comments/{comment_id}", "pull_requests", status=204)
def delete_comment(call):
    pull, comment = _comment(call)
    pull.comments.remove(comment)
    pull.deleted.append(comment)
    return web.Response(status=204)


@operation("POST", "/repos/{owner}/{repo}/issues/comments/{comment_id}/reactions", "pull_requests", 201)
def create_reaction(call):
    pull, comment = _comment(call)
    if pull.locked:
        raise Refusal(403, "The conversation is locked")
    comment.reactions.add(call.body["content"])
    return shapes.reaction(call.body["content"])


def _comment(call):
    comments = ((pull, each) for pull in list(call.repository.pulls.values()) for each in pull.comments)
    return _one((pull, each) for pull, each in comments if str(each.id) == call.path["comment_id"])


def _comment_body(call):
    _require(0 < len(call.body["body"].strip().encode()) <= 65_536, "The body is blank or too long")
    return call.body["body"]
