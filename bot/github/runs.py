"""Workflow runs: starting one, finding it again, and ending it."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import quote, urlencode

from bot.github.client import Client
from bot.github.transport import Refused, ignore_not_found
from bot.model import Frozen

# Between our clock and GitHub's.
CLOCK_SKEW = 600


class WorkflowRun(Frozen):
    id: int
    display_title: str
    status: str | None
    conclusion: str | None

    @property
    def is_running(self) -> bool:
        return self.status == "in_progress"

    @property
    def has_ended(self) -> bool:
        return self.status == "completed"


class _WorkflowStep(Frozen):
    name: str
    conclusion: str | None


class _WorkflowJob(Frozen):
    steps: tuple[_WorkflowStep, ...] = ()


async def dispatch_workflow(
    client: Client, workflow: str, ref: str, inputs: Mapping[str, str], before: Callable[[], Awaitable[None]]
) -> None:
    """Each call starts a run. Enterprise Server does not say which, so it is always found by its title."""
    await client.post(f"{_path(workflow)}/dispatches", {"ref": ref, "inputs": inputs}, before)


async def find_run(client: Client, workflow: str, tag: str, since: float) -> WorkflowRun | None:
    """Only among dispatched runs: anyone who can open a pull request can choose the title of another kind."""
    created = f">={datetime.fromtimestamp(since - CLOCK_SKEW, UTC):%Y-%m-%dT%H:%M:%SZ}"
    query = urlencode({"event": "workflow_dispatch", "created": created, "per_page": 100})
    listing = []
    with ignore_not_found():
        listing = await client.pages(f"{_path(workflow)}/runs?{query}", "workflow_runs")
    ours = (run for run in map(WorkflowRun.model_validate, listing) if tag in run.display_title)
    return min(ours, key=lambda run: run.id, default=None)


async def read_run(client: Client, run: int) -> WorkflowRun | None:
    """None if someone has deleted it."""
    with ignore_not_found():
        return WorkflowRun.model_validate(await client.get(f"actions/runs/{run}"))
    return None


async def failed_step(client: Client, run: int) -> str | None:
    jobs = map(
        _WorkflowJob.model_validate, await client.pages(f"actions/runs/{run}/jobs?per_page=100", "jobs")
    )
    return next((step.name for job in jobs for step in job.steps if step.conclusion == "failure"), None)


async def cancel_run(client: Client, run: int, force: bool) -> None:
    try:
        await client.post(f"actions/runs/{run}/{'force-cancel' if force else 'cancel'}")
    except Refused as refusal:
        # It has just ended.
        if refusal.status != HTTPStatus.CONFLICT:
            raise


def _path(workflow: str) -> str:
    return f"actions/workflows/{quote(workflow, safe='')}"
