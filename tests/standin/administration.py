"""What registering, setting up and examining the App needs."""

from dataclasses import dataclass, field

from tests.standin import shapes
from tests.standin.api import Listing, Refusal, operation
from tests.standin.auth import ANYONE, MANIFEST


@dataclass
class Administration:
    """The App starts out registered from the manifest and installed everywhere."""

    # The installation's own are `github.auth.permissions`.
    permissions: dict = field(default_factory=lambda: dict(MANIFEST["default_permissions"]))
    events: list = field(default_factory=lambda: list(MANIFEST["default_events"]))
    installed: bool = True
    suspended: bool = False
    # The owner and the manifest, by the one-time code that the registration page gave out.
    codes: dict = field(default_factory=dict)
    # Names, by repository.
    labels: dict = field(default_factory=dict)
    # (labels, status) pairs, by repository or organisation.
    runners: dict = field(default_factory=dict)
    # By name, the organisation's runner groups: how each differs from a new one.
    # A group's runners are listed above under its name, and the default one's under the organisation's.
    runner_groups: dict = field(default_factory=lambda: {"Default": {}})
    is_public: bool = False
    workflow_state: str = "active"


def _app(github):
    state = github.part(Administration)
    return {
        **shapes.app(),
        "slug": "ranksweep",
        "html_url": f"{github.url}/github-apps/ranksweep",
        "permissions": state.permissions,
        "events": state.events,
    }


@operation("POST", "/app-manifests/{code}/conversions", ANYONE, status=201)
def convert_manifest(call):
    state = call.github.part(Administration)
    if call.path["code"] not in state.codes:
        raise Refusal(404, "Not Found")
    owner, manifest = state.codes.pop(call.path["code"])
    state.permissions, state.events = manifest["default_permissions"], manifest["default_events"]
    state.installed = False
    call.github.webhooks.url = manifest["hook_attributes"]["url"]
    return {
        **_app(call.github),
        "name": manifest["name"],
        "owner": shapes.user(owner),
        "client_id": "Iv1.standin",
        "client_secret": "unused",
        "webhook_secret": call.github.webhooks.secret,
        "pem": call.github.auth.private_key,
    }


@operation("GET", "/app")
def get_app(call):
    return _app(call.github)


@operation("GET", "/app/hook/config")
def get_hook(call):
    url = call.github.webhooks.url
    return {"content_type": "json", "insecure_ssl": "0", "secret": "********"} | ({"url": url} if url else {})


def _installation(github):
    state = github.part(Administration)
    dated = dict.fromkeys(("created_at", "updated_at"), shapes.WHEN)
    return {
        "id": shapes.INSTALLATION,
        "app_id": shapes.APP_ID,
        "app_slug": "ranksweep",
        # The description wants it to be both a user and an enterprise.
        "account": {**shapes.user("acme"), **dated, "name": "acme", "slug": "acme"},
        "target_id": 1,
        "target_type": "Organization",
        "repository_selection": "all",
        "html_url": f"{github.url}/organizations/acme/settings/installations/{shapes.INSTALLATION}",
        "permissions": github.auth.permissions,
        "events": state.events,
        "suspended_at": shapes.WHEN if state.suspended else None,
        **dict.fromkeys(("single_file_name", "suspended_by")),
        **dict.fromkeys(("access_tokens_url", "repositories_url"), shapes.SOMEWHERE),
        **dated,
    }


def install(github, added=None):
    """Installs the App on all repositories, or adds some to the installation."""
    state = github.part(Administration)
    state.installed = True
    listed = [
        {
            "id": each.id,
            "node_id": "R",
            "name": each.name.partition("/")[2],
            "full_name": each.name,
            "private": True,
        }
        for each in added or github.repositories.values()
    ]
    payload = {"installation": _installation(github), "sender": shapes.user("maintainer"), "requester": None}
    if added:
        changes = {
            "repository_selection": "selected",
            "repositories_added": listed,
            "repositories_removed": [],
        }
        github.webhooks.send("installation_repositories", {"action": "added", **payload, **changes})
    else:
        github.webhooks.send("installation", {"action": "created", **payload, "repositories": listed})


@operation("GET", "/app/installations")
def list_installations(call):
    return Listing([_installation(call.github)] if call.github.part(Administration).installed else [])


@operation("GET", "/repos/{owner}/{repo}/installation")
def get_installation(call):
    if call.repository is None or not call.github.part(Administration).installed:
        raise Refusal(404, "Not Found")
    return _installation(call.github)


def _repository(repository):
    return {
        **shapes.repository(repository.id, repository.name),
        "url": f"{repository.github.environment['RANKSWEEP_API_URL']}/repos/{repository.name}",
        "owner": {**shapes.user(repository.name.split("/")[0]), "type": "Organization"},
        "private": not repository.github.part(Administration).is_public,
        "network_count": 0,
        "subscribers_count": 0,
    }


@operation("GET", "/installation/repositories", "metadata")
def list_repositories(call):
    return Listing([_repository(each) for each in call.github.repositories.values()], "repositories")


@operation("GET", "/repos/{owner}/{repo}", "metadata")
def get_repository(call):
    return _repository(call.repository)


def _label(name):
    filler = {"id": 1, "node_id": "L", "url": shapes.SOMEWHERE, "color": "ededed", "default": False}
    return {**filler, "name": name, "description": "", "archived_at": None, "archived_by": shapes.user("-")}


@operation("GET", "/repos/{owner}/{repo}/labels/{name}", "pull_requests")
def get_label(call):
    for name in call.github.part(Administration).labels.get(call.repository.name, ()):
        if name.lower() == call.path["name"].lower():
            return _label(name)
    raise Refusal(404, "Not Found")


@operation("POST", "/repos/{owner}/{repo}/labels", "issues", status=201)
def create_label(call):
    labels = call.github.part(Administration).labels.setdefault(call.repository.name, [])
    if call.body["name"].lower() in map(str.lower, labels):
        raise Refusal(422, "The label exists")
    labels.append(call.body["name"])
    return _label(call.body["name"])


def _runners(call, owner):
    runners = [
        {"id": number, "name": f"runner-{number}", "os": "linux", "status": status, "busy": False}
        | {"labels": [{"name": label} for label in labels]}
        for number, (labels, status) in enumerate(call.github.part(Administration).runners.get(owner, ()), 1)
    ]
    return Listing(runners, "runners")


@operation("GET", "/repos/{owner}/{repo}/actions/runners", "administration")
def list_runners(call):
    return _runners(call, call.repository.name)


@operation("GET", "/orgs/{org}/actions/runner-groups", "organization_self_hosted_runners")
def list_runner_groups(call):
    """A group for selected repositories has none."""
    usual = {"visibility": "all", "runners_url": shapes.SOMEWHERE}
    usual |= dict.fromkeys(("default", "inherited", "allows_public_repositories"), False)
    named = enumerate(call.github.part(Administration).runner_groups.items())
    groups = [{**usual, "id": number, "name": name, **own} for number, (name, own) in named]
    shown = (
        each for each in groups if each["visibility"] == "all" or "visible_to_repository" not in call.query
    )
    return Listing(list(shown), "runner_groups")


@operation(
    "GET", "/orgs/{org}/actions/runner-groups/{runner_group_id}/runners", "organization_self_hosted_runners"
)
def list_group_runners(call):
    name = list(call.github.part(Administration).runner_groups)[int(call.path["runner_group_id"])]
    return _runners(call, call.path["org"] if name == "Default" else name)
