"""The stand-in's state as GitHub's JSON: the fields that mean something, and filler for the required rest."""

from datetime import UTC, datetime

APP_ID = 4242
INSTALLATION = 77
WHEN = "2026-01-01T00:00:00Z"
SOMEWHERE = "https://github.example/"

_DATED = {"created_at": WHEN, "updated_at": WHEN}


def _urls(names):
    return {"url": SOMEWHERE} | {f"{name}_url": SOMEWHERE for name in names.split()}


def _all(names, value):
    return dict.fromkeys(names.split(), value)


def _identity(number):
    return {"id": number, "node_id": f"N_{number}"}


def moment(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def user(login):
    return {
        **_identity(sum(login.encode())),
        **_urls("avatar events followers following gists html organizations received_events repos starred"),
        **_urls("subscriptions"),
        "login": login,
        "type": "Bot" if login.endswith("[bot]") else "User",
        "gravatar_id": "",
        "site_admin": False,
    }


def app(number=APP_ID):
    return {
        **_identity(number),
        **_DATED,
        **_all("external_url html_url", SOMEWHERE),
        "name": "ranksweep",
        "description": "",
        "owner": user("acme"),
        "permissions": {},
        "events": [],
    }


def repository(number, full_name, fork=False):
    owner, name = full_name.split("/")
    return {
        **_identity(number),
        **_DATED,
        **_urls("archive assignees blobs branches clone collaborators comments commits compare contents"),
        **_urls(
            "contributors deployments downloads events forks git git_commits git_refs git_tags hooks html"
        ),
        **_urls("issue_comment issue_events issues keys labels languages merges milestones notifications"),
        **_urls("pulls releases ssh stargazers statuses subscribers subscription svn tags teams trees"),
        **_all("description homepage language license mirror_url", None),
        **_all("forks forks_count open_issues open_issues_count size stargazers_count", 0),
        **_all("watchers watchers_count", 0),
        **_all("archived disabled has_discussions has_downloads has_issues has_pages has_projects", False),
        "has_wiki": False,
        "name": name,
        "full_name": full_name,
        "owner": user(owner),
        "fork": fork,
        "private": True,
        "visibility": "private",
        "default_branch": "main",
        "pushed_at": WHEN,
        "topics": [],
    }


def envelope(repo, sender):
    return {
        "repository": repository(repo.id, repo.name),
        "installation": _identity(repo.installation),
        "sender": user(sender),
    }


def label(name):
    filler = {"url": SOMEWHERE, "color": "ededed", "default": False, "description": ""}
    return {**_identity(sum(name.encode())), **filler, **_all("archived_at archived_by", None), "name": name}


def pull(pull):
    home = repository(pull.repository.id, pull.repository.name)
    source = repository(home["id"] + 10**6, f"{pull.author}/{home['name']}", fork=True) if pull.fork else home
    links = "comments commits html issue review_comment review_comments self statuses"

    def end(repo, ref, sha):
        return {"label": ref, "ref": ref, "sha": sha, "repo": repo, "user": repo["owner"]}

    return {
        **_identity(pull.number),
        **_DATED,
        **_urls("comments commits diff html issue patch review_comment review_comments statuses"),
        **_all("active_lock_reason assignee auto_merge body closed_at merge_commit_sha mergeable", None),
        **_all("merged_at merged_by milestone", None),
        **_all("additions comments commits deletions", 0),
        **_all("assignees requested_reviewers requested_teams", []),
        **_all("maintainer_can_modify merged", False),
        "_links": _all(links, {"href": SOMEWHERE}),
        "labels": [label(name) for name in pull.labels],
        "changed_files": pull.changed_files,
        "review_comments": len(pull.review_comments),
        "number": pull.number,
        "title": "A change",
        "state": pull.state,
        "draft": pull.draft,
        "locked": pull.locked,
        "user": user(pull.author),
        "author_association": "CONTRIBUTOR",
        "mergeable_state": "unknown",
        "head": end(source, f"change-{pull.number}", pull.head),
        "base": end(home, pull.base, pull.base_sha),
    }


def _linked_pulls(repo, sha):
    """GitHub leaves out those from forks."""
    home = {"id": repo.id, "name": repo.name.split("/")[1], "url": SOMEWHERE}
    return [
        {
            "id": pull.number,
            "number": pull.number,
            "url": SOMEWHERE,
            "head": {"ref": f"change-{pull.number}", "sha": sha, "repo": home},
            "base": {"ref": pull.base, "sha": pull.base_sha, "repo": home},
        }
        for pull in list(repo.pulls.values())
        if pull.head == sha and pull.state == "open" and not pull.fork
    ]


def check_run(repo, run):
    return {
        **_identity(run.id),
        **_urls("html"),
        "name": run.name,
        "head_sha": run.head_sha,
        "external_id": run.external_id,
        "details_url": run.details_url or SOMEWHERE,
        "status": run.status,
        "conclusion": run.conclusion,
        "started_at": WHEN,
        "completed_at": WHEN if run.conclusion else None,
        "output": {
            "title": run.title,
            "summary": run.summary,
            "text": None,
            "annotations_count": len(run.annotations),
            "annotations_url": SOMEWHERE,
        },
        "check_suite": {"id": repo.id},
        "app": app(),
        "pull_requests": _linked_pulls(repo, run.head_sha),
    }


def check_suite(repo, sha):
    return {
        **_identity(repo.id),
        **_DATED,
        **_urls("check_runs"),
        **_all("after before conclusion head_branch", None),
        "head_sha": sha,
        "status": "queued",
        "app": app(),
        "latest_check_runs_count": 1,
        "pull_requests": _linked_pulls(repo, sha),
        "head_commit": _commit(sha),
    }


def _commit(sha):
    person = {"name": "Someone", "email": "someone@example.invalid"}
    return {**_all("id tree_id message", sha), **_all("author committer", person), "timestamp": WHEN}


def workflow_run(run):
    home = repository(run.repository.id, run.repository.name)
    return {
        **_identity(run.id),
        **_DATED,
        **_urls("artifacts cancel check_suite html jobs logs rerun workflow"),
        **_all("actor triggering_actor", user("ranksweep[bot]")),
        **_all("check_suite_id run_attempt run_number workflow_id", 1),
        **_all("head_repository repository", home),
        **_all("display_title name", run.title),
        "check_suite_node_id": "S",
        "previous_attempt_url": None,
        "run_started_at": WHEN,
        "event": run.event,
        "status": run.status,
        "conclusion": run.conclusion,
        "path": f".github/workflows/{run.workflow}",
        "head_branch": "main",
        "head_sha": run.sha,
        "head_commit": _commit(run.sha),
        "pull_requests": [],
    }


def workflow_job(run):
    step = {"name": run.failed_step, "number": 1, "status": "completed", "conclusion": "failure"}
    return {
        **_identity(run.id + 10**9),
        **_urls("check_run html run"),
        **_all("created_at started_at", WHEN),
        **_all("completed_at runner_group_id runner_group_name runner_id runner_name", None),
        **_all("name workflow_name", "ranksweep"),
        "run_id": run.id,
        "run_attempt": 1,
        "status": run.status,
        "conclusion": run.conclusion,
        "head_branch": "main",
        "head_sha": run.sha,
        "labels": [],
        "steps": [step] if run.failed_step else [],
    }


def artifact(artifact):
    return {
        **_identity(artifact.id),
        **_DATED,
        **_urls("archive_download"),
        "name": artifact.name,
        "size_in_bytes": artifact.size or len(artifact.archive),
        "expired": artifact.expired,
        "expires_at": WHEN,
    }


def changed_file(path, patch):
    filler = {**_all("blob_url contents_url raw_url", SOMEWHERE), **_all("additions changes deletions", 1)}
    return {**filler, "sha": "0" * 40, "filename": path, "status": "modified"} | (
        {"patch": patch} if patch else {}
    )


def review(number, author, body, commit):
    return {
        **_identity(number),
        **_all("html_url pull_request_url", SOMEWHERE),
        "_links": _all("html pull_request self", {"href": SOMEWHERE}),
        "author_association": "NONE",
        "user": user(author),
        "body": body,
        "commit_id": commit,
        "state": "COMMENTED",
    }


def review_comment(comment):
    first, last = comment.lines_now or (None, None)
    return {
        **review(comment.id, comment.author, comment.body, comment.pull.head if last else comment.commit),
        **_DATED,
        **({"line": last} if last else {}),
        "url": SOMEWHERE,
        "pull_request_review_id": 1,
        "diff_hunk": "",
        "path": comment.path,
        "start_line": first if first != last else None,
        "original_commit_id": comment.commit,
        "original_line": comment.last,
    }


def comment(comment):
    return {
        **_identity(comment.id),
        **_DATED,
        **_urls("html issue"),
        "created_at": moment(comment.written_at),
        "body": comment.body,
        "user": user(comment.author),
        "performed_via_github_app": app(comment.app_id) if comment.app_id else None,
    }


def reaction(content):
    return {**_identity(1), "user": user("ranksweep[bot]"), "content": content, "created_at": WHEN}


def issue(number, title, state, author):
    return {
        **_identity(number),
        **_DATED,
        **_urls("comments events html labels repository"),
        **_all("active_lock_reason assignee body closed_at milestone", None),
        **_all("assignees labels", []),
        "number": number,
        "title": title,
        "state": state,
        "locked": False,
        "user": user(author),
        "comments": 0,
    }


def issue_comment(pull, written):
    """The parts of the webhook. The issue is the pull request's."""
    counts = _all("total_count +1 -1 confused eyes heart hooray laugh rocket", 0)
    social = {"author_association": "NONE", "reactions": {"url": SOMEWHERE, **counts}}
    own = {"locked": pull.locked, "comments": len(pull.comments), "pull_request": _urls("diff html patch")}
    return {
        "issue": {**issue(pull.number, "A change", pull.state, pull.author), **social, **own},
        "comment": {**comment(written), **social},
    }


def merge_group(group):
    return {
        "head_sha": group.head,
        "head_ref": group.ref,
        "base_sha": group.base,
        "base_ref": "refs/heads/main",
        "head_commit": _commit(group.head),
    }
