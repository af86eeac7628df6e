"""Workflow runs and their artifacts. A run stays queued until a test completes it or has it executed."""

import io
import re
import subprocess
import time
import zipfile
from dataclasses import dataclass, field
from datetime import datetime

import yaml
from aiohttp import web

from tests.standin import shapes
from tests.standin.api import Listing, Refusal, operation, page
from tests.standin.repository import MAINTAINER, git
from tests.standin.runner import run_workflow
from tests.standin.waiting import wait_until

RUN = "/repos/{owner}/{repo}/actions/runs/{run_id}"
WORKFLOW = "/repos/{owner}/{repo}/actions/workflows/{workflow_id}"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", method) as folder:
        for name, content in files.items():
            folder.writestr(name, content)
    return archive.getvalue()


@dataclass
class Artifact:
    id: int
    name: str
    archive: bytes
    # What the listing claims, if not the truth.
    size: int | None = None
    expired: bool = False


@dataclass(eq=False)
class Run:
    repository: object
    id: int
    workflow: str
    text: str
    sha: str
    title: str
    inputs: dict
    event: str = "workflow_dispatch"
    status: str = "queued"
    conclusion: str | None = None
    failed_step: str | None = None
    created: float = field(default_factory=time.time)
    artifacts: list = field(default_factory=list)
    # The requests to cancel it. A running job ends only when a test says so, or by force.
    cancels: list = field(default_factory=list)

    def start(self):
        self.status = "in_progress"
        self.announce("workflow_job", "in_progress", workflow_job=shapes.workflow_job(self))

    def upload(self, archive, name="ranksweep-report", **more):
        self.artifacts.append(Artifact(self.repository.github.next_id(), name, archive, **more))

    def complete(self, conclusion="success", failed_step=None):
        self.conclusion, self.failed_step = conclusion, failed_step
        self.status = "completed"
        self.announce("workflow_run", "completed", workflow_run=shapes.workflow_run(self), workflow=None)

    def execute(self, env=None):
        """Really runs the workflow's steps. Returns the runner's account of them."""
        self.start()
        folder = self.repository.github.folder / f"runner-{self.id}"
        done = run_workflow(self.text, self.inputs, self.repository.folder, folder, env)
        for name, files in done.artifacts.items():
            self.upload(zipped(files), name)
        self.complete(done.conclusion)
        return done

    def announce(self, event, action, **more):
        payload = {"action": action, **shapes.envelope(self.repository, MAINTAINER), **more}
        self.repository.github.webhooks.send(event, payload)


@dataclass
class Actions:
    runs: list = field(default_factory=list)
    # The headers of each request to the artifact store, which is no part of GitHub's API.
    downloads: list = field(default_factory=list)
    # As github.com. Enterprise Server does not know the key that asks for them.
    gives_ids: bool = True
    # Filtered lists come from an index, which can be days behind.
    is_index_stale: bool = False
    # A runner that does not answer keeps even a forced run going.
    obeys_force: bool = True

    def wait_for_run(self, number=1):
        return wait_until(lambda: self.runs[number - 1 :], f"workflow run {number}")[0]


def _runs(call):
    return [run for run in list(call.github.part(Actions).runs) if run.repository is call.repository]


def _run(call):
    for run in _runs(call):
        if str(run.id) == call.path["run_id"]:
            return run
    raise Refusal(404, "Not Found")


def _workflow(call, ref="main"):
    name = f"{ref}:.github/workflows/{call.path['workflow_id']}"
    found = subprocess.run(["git", "show", name], cwd=call.repository.folder, capture_output=True, text=True)
    if found.returncode:
        raise Refusal(404, "Not Found")
    return found.stdout


@operation("POST", f"{WORKFLOW}/dispatches", "actions")
def dispatch_workflow(call):
    """No webhook says `requested` here: the server's thread cannot wait for a service that waits for it."""
    text, inputs = _workflow(call, call.body["ref"]), call.body.get("inputs", {})
    if "return_run_details" in call.body and not call.github.part(Actions).gives_ids:
        return web.json_response({"message": '"return_run_details" is not a permitted key'}, status=422)
    workflow = yaml.load(text, yaml.CBaseLoader)
    declared = (workflow["on"]["workflow_dispatch"] or {}).get("inputs", {})
    required = {name for name, each in declared.items() if each.get("required") == "true"}
    if wrong := sorted((inputs.keys() - declared.keys()) | (required - inputs.keys())):
        return web.json_response({"message": f"Unexpected or missing inputs: {wrong}"}, status=422)
    if len(inputs) > 10 or sum(map(len, inputs.values())) > 65_535:
        raise Refusal(422, "The inputs are too many or too large")
    title = re.sub(
        r"\$\{\{ inputs\.(\w+) }}", lambda name: inputs[name[1]], workflow.get("run-name", "A run")
    )
    sha = git(call.repository.folder, "rev-parse", call.body["ref"])
    run = Run(call.repository, call.github.next_id(), call.path["workflow_id"], text, sha, title, inputs)
    call.github.part(Actions).runs.append(run)
    details = {"workflow_run_id": run.id, "run_url": shapes.SOMEWHERE, "html_url": shapes.SOMEWHERE}
    return details if call.body.get("return_run_details") else web.Response(status=204)


@operation("GET", f"{WORKFLOW}/runs", "actions")
def list_runs(call):
    since = datetime.fromisoformat(call.query.get("created", ">=1970-01-01T00:00:00Z").removeprefix(">="))
    runs = [
        shapes.workflow_run(run)
        for run in reversed(_runs(call))
        if run.workflow == call.path["workflow_id"]
        and call.query.get("event") in (None, run.event)
        and run.created >= since.timestamp()
    ]
    is_stale = call.github.part(Actions).is_index_stale and {"event", "created"} & call.query.keys()
    return Listing([] if is_stale else runs, "workflow_runs")


@operation("GET", RUN, "actions")
def get_run(call):
    return shapes.workflow_run(_run(call))


@operation("GET", f"{RUN}/jobs", "actions")
def list_run_jobs(call):
    return Listing([shapes.workflow_job(_run(call))], "jobs")


def _cancel(run, how):
    if run.status == "completed":
        raise Refusal(409, "Cannot cancel a workflow run that is completed")
    if run.status == "queued" or (how == "force" and run.repository.github.part(Actions).obeys_force):
        run.conclusion, run.status = "cancelled", "completed"
    run.cancels.append(how)
    return {}


@operation("POST", f"{RUN}/cancel", "actions", status=202)
def cancel_run(call):
    return _cancel(_run(call), "cancel")


@operation("POST", f"{RUN}/force-cancel", "actions", status=202)
def force_cancel_run(call):
    return _cancel(_run(call), "force")


@operation("GET", f"{RUN}/artifacts", "actions")
def list_artifacts(call):
    named = [each for each in _run(call).artifacts if call.query.get("name") in (None, each.name)]
    return Listing([shapes.artifact(each) for each in named], "artifacts")


def _artifact(runs, number):
    return next(each for run in runs for each in run.artifacts if str(each.id) == number)


@operation("GET", "/repos/{owner}/{repo}/actions/artifacts/{artifact_id}/{archive_format}", "actions", 302)
def download_artifact(call):
    artifact = _artifact(_runs(call), call.path["artifact_id"])
    if artifact.expired:
        raise Refusal(410, "The artifact has expired")
    return web.Response(status=302, headers={"Location": f"{call.github.url}/store/{artifact.id}?sig=a%2Fb"})


@page("GET", "/store/{artifact}")
async def store(github, request):
    actions = github.part(Actions)
    actions.downloads.append(dict(request.headers))
    if not request.raw_path.endswith("?sig=a%2Fb"):
        return web.Response(status=403, text="The signature was altered")
    return web.Response(body=_artifact(actions.runs, request.match_info["artifact"]).archive)
