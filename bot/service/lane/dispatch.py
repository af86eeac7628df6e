"""The stages before a workflow run: waiting for a slot, then dispatching the workflow at most once."""

import asyncio
import json
import math
from http import HTTPStatus

from bot.actions import EVERYTHING
from bot.actions.requirement import pinned_version
from bot.github.checks import show_progress
from bot.github.client import Client
from bot.github.events import Cause, Lane
from bot.github.posts import queued_progress
from bot.github.repository import merge_base
from bot.github.runs import dispatch_workflow
from bot.github.transport import RateLimited, Refused
from bot.model import Report, UsageError
from bot.policy.gpu import WORKFLOWS
from bot.service.job import DispatchedRun, Job, RetryableError, Stage, Transition, WorkflowRequest
from bot.service.lane.pools import position_range
from bot.service.queue import Queue
from bot.service.settings import WorkerSettings
from bot.service.staleness import withdrawal

MAX_INPUT_BYTES = 65_535
# The scheduler nudges a waiting job when it gets a slot or moves up.
_UNTIL_WOKEN = 86_400


async def wait_in_queue(job: Job, client: Client) -> Transition:
    assert job.request and job.request.pool and job.check_id
    if job.slot is not None:
        return job.to(Stage.DISPATCH)
    if job.position:
        approver = None if job.event.cause is Cause.GPU_AUTO else job.event.sender or "ghost"
        progress = queued_progress(position_range(job.position), job.request.pool, approver)
        await show_progress(client, job.check_id, progress)
    return Transition(job=job, wait=_UNTIL_WOKEN)


async def dispatch(job: Job, client: Client, queue: Queue, settings: WorkerSettings) -> Transition:
    assert job.request
    request = job.request
    if job.dispatched:
        # An earlier try may have reached GitHub, so never send it again. `follow` reports a missing run.
        return job.to(Stage.FOLLOW)
    if withdrawn := await withdrawal(job, client):
        return withdrawn
    on_cpu = await asyncio.to_thread(queue.latest_result, job, Lane.CPU) if job.lane is Lane.GPU else None
    same_commit = on_cpu.outcome if on_cpu and on_cpu.head == job.head else None
    try:
        version = pinned_version(settings.requirement_environment)
    except UsageError as error:
        return job.failure(f"the service cannot tell the runner what to install: {error}")
    # The runner fetches no history in which to find it.
    if (fork_point := await merge_base(client, request.base, job.head)) is None:
        return job.failure("it shares no history with its base branch")
    inputs = workflow_inputs(job, fork_point, version, same_commit.report if same_commit else None)
    if _size(inputs) > MAX_INPUT_BYTES:
        return job.failure("the config is too large to be sent to a workflow. Shorten it")
    dispatched = DispatchedRun(sent_at=queue.clock())

    async def write_ahead() -> None:
        if not await asyncio.to_thread(queue.record_dispatch, job, dispatched):
            raise RetryableError("the job was withdrawn just before its dispatch")

    try:
        run_id = await dispatch_workflow(client, request.workflow, request.ref, inputs, write_ahead)
    except (Refused, RateLimited) as error:
        # GitHub said no, so there is no run.
        await asyncio.to_thread(queue.record_dispatch, job, None)
        if isinstance(error, Refused) and (why := why_not_dispatched(error, request.workflow)):
            return job.failure(why)
        raise
    return job.to(Stage.FOLLOW, dispatched=dispatched.model_copy(update={"confirmed": True}), run_id=run_id)


def workflow_inputs(job: Job, base: str, version: str, on_cpu: Report | None) -> dict[str, str]:
    assert job.request
    inputs = {
        "job": job.run_tag,
        "lane": job.lane.value,
        "head": job.head,
        "base": base,
        "pull": str(max(job.pull, 0)),
        "runs_on": json.dumps(_runs_on(job.request)),
        "timeout": str(math.ceil(job.request.timeout / 60)),
        "config": job.request.config,
        "version": version,
        "also": "[]",
    }
    if job.is_scheduled:
        return {**inputs, "base": job.head, "also": json.dumps(EVERYTHING)}
    tests = list(dict.fromkeys(item.what for item in (on_cpu.unchecked if on_cpu else ()) if item.needs_gpu))
    files = list(dict.fromkeys(test.partition("::")[0] for test in tests))
    # Send the tests that need a GPU, or else their files. If neither fits, the runner's selection finds them.
    fuller = ({**inputs, "also": json.dumps(also)} for also in (tests, files))
    return next((each for each in fuller if _size(each) <= MAX_INPUT_BYTES), inputs)


def _runs_on(request: WorkflowRequest) -> object:
    """As a workflow's `runs-on` takes it."""
    labels = {"labels": request.runs_on} if request.runs_on else {}
    return {"group": request.runner_group, **labels} if request.runner_group else request.runs_on


def why_not_dispatched(refusal: Refused, workflow: str) -> str | None:
    """Explains GitHub's refusal of a dispatch. None if another try may succeed."""
    path = f"{WORKFLOWS}/{workflow}"
    match refusal.status:
        case HTTPStatus.NOT_FOUND:
            return f"the default branch has no {path}. Write it with `ranksweep init`, merge it, press Re-run"
        case HTTPStatus.FORBIDDEN:
            return f"the App may not start workflows ({refusal}). Grant it write access to Actions"
        case HTTPStatus.UNPROCESSABLE_ENTITY:
            return f"{path} cannot be started ({refusal}). Enable it, or renew it with `ranksweep init`"
    return None


def _size(inputs: dict[str, str]) -> int:
    return len(json.dumps(inputs))
