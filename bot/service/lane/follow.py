"""The stages after a dispatch. They poll GitHub for the run's state; a webhook only wakes them early."""

from bot.github.checks import show_progress
from bot.github.client import Client
from bot.github.posts import run_progress
from bot.github.runs import (
    ARTIFACT,
    BadArtifact,
    WorkflowRun,
    cancel_run,
    failed_step,
    fetch_report,
    find_run,
    read_run,
)
from bot.model import Platform, Report, Unchecked, Verdict
from bot.policy import parse_policy
from bot.policy.gpu import which_runners
from bot.service.job import Job, Stage, Transition, WorkflowRequest
from bot.service.settings import Timing
from bot.service.staleness import withdrawal


async def follow(job: Job, client: Client, timing: Timing, now: float) -> Transition:
    assert job.request and job.dispatched and job.check_id
    request, dispatched = job.request, job.dispatched
    run = await _look_up(job, client)
    if run is None:
        return _missing(job, timing, now)
    started = run.is_running and dispatched.started_at is None
    news = started or not dispatched.seen
    dispatched = dispatched.model_copy(update={"seen": True, **({"started_at": now} if started else {})})
    job = job.at(Stage.FOLLOW, run_id=run.id, dispatched=dispatched)
    if run.has_ended:
        return await _collect(job.with_run_ended(), client, run)
    if withdrawn := await withdrawal(job, client):
        return withdrawn
    if dispatched.started_at is None:
        deadline, why = dispatched.sent_at + request.runner_wait, _no_runner(request)
    else:
        deadline, why = dispatched.started_at + request.timeout + timing.overrun, _too_long(request)
    if now >= deadline:
        return job.failure(why)
    if news:
        assert job.check_id
        progress = run_progress(run.is_running, request.runs_on, request.runner_group, client.run_url(run.id))
        await show_progress(client, job.check_id, progress)
    return Transition(job=job, wait=min(timing.run_poll, deadline - now))


def _missing(job: Job, timing: Timing, now: float) -> Transition:
    assert job.dispatched
    # Even by its id, a run may not be readable at once.
    if not job.dispatched.seen and now <= job.dispatched.sent_at + timing.run_appears:
        return Transition(job=job, wait=_soon(now - job.dispatched.sent_at, timing))
    if job.run_id:
        return job.with_run_ended().failure("someone deleted the workflow run. Press Re-run")
    return job.failure(
        "GitHub shows no run for the dispatch, which is never sent twice. Press Re-run; if this "
        "happens again, check that the workflow's `run-name` holds its `job` input"
    )


async def cancel_abandoned_run(job: Job, client: Client, timing: Timing, now: float) -> Transition:
    """The `recall` stage. The job keeps its slot until the run has ended, as the GPUs are still busy."""
    assert job.request and job.dispatched
    request, dispatched, run = job.request, job.dispatched, await _look_up(job, client)
    # A run that was started and cannot be found is taken to last as long as it may.
    is_hidden = dispatched.confirmed and not job.run_id
    longest = request.runner_wait + request.timeout + timing.overrun if is_hidden else timing.run_appears
    if run is None and not dispatched.seen and now <= dispatched.sent_at + longest:
        return Transition(job=job, wait=_soon(now - dispatched.sent_at, timing))
    cancelled_at = dispatched.cancelled_at or now
    # By then the job's own timeout has stopped it, whatever GitHub still shows.
    is_stuck = now > cancelled_at + timing.cancel_wait + request.timeout + timing.overrun
    if run is None or run.has_ended or is_stuck:
        return job.with_run_ended().done()
    if dispatched.cancelled_at is None or now >= cancelled_at + timing.cancel_wait:
        await cancel_run(client, run.id, force=dispatched.cancelled_at is not None)
    dispatched = dispatched.model_copy(update={"seen": True, "cancelled_at": cancelled_at})
    return Transition(
        job=job.at(Stage.RECALL, run_id=run.id, dispatched=dispatched), wait=_soon(now - cancelled_at, timing)
    )


def checked_against_pool(report: Report, request: WorkflowRequest) -> Report:
    """Adds a gap to a report that comes from other hardware than the request's pool declares."""
    if not (pool := request.pool) or report.platform in (pool.platform, Platform.SIMULATED):
        return report
    if report.verdict is Verdict.COULD_NOT_CHECK:
        return report
    if report.platform is Platform.CPU:
        raise BadArtifact("the tests ran on CPU, not on GPUs. Renew the workflow with `ranksweep init`")
    why = f"the runner has {report.platform}. Mend the pool's `platform` or its `runs_on`"
    gap = Unchecked(what=f"{pool.platform}, the platform of pool {pool.name}", why=why, gap=True)
    fails = report.verdict is Verdict.FAILED or parse_policy(request.config.encode()).fail_on_gaps
    verdict = Verdict.FAILED if fails else Verdict.PARTLY_CHECKED
    return report.model_copy(update={"verdict": verdict, "unchecked": (*report.unchecked, gap)})


def why_no_report(conclusion: str | None, step: str | None, request: WorkflowRequest) -> str:
    if step:
        return f"the workflow's step \"{step}\" failed and left no report. See the run's log"
    match conclusion:
        case "success":
            return f"the run uploaded no artifact named {ARTIFACT}. Renew the workflow with `ranksweep init`"
        case "failure":
            return (
                "the runner stopped answering GitHub before any step failed. Check that the machine is up "
                "and has memory to spare, then press Re-run"
            )
        case "timed_out":
            return _too_long(request)
        case "cancelled":
            return (
                f"the run was cancelled on GitHub: by a person, by its runner shutting down, or at its "
                f"timeout of {request.timeout:g} s. See the run's log, then press Re-run"
            )
    return f"the run ended as {conclusion}, with no report. See the run's log"


def _soon(waited: float, timing: Timing) -> float:
    """The pause before the next poll. It doubles each time, up to the usual interval."""
    return min(max(waited, timing.first_retry), timing.run_poll)


async def _look_up(job: Job, client: Client) -> WorkflowRun | None:
    assert job.request and job.dispatched
    if job.run_id:
        return await read_run(client, job.run_id)
    return await find_run(client, job.request.workflow, job.run_tag, job.dispatched.sent_at)


async def _collect(job: Job, client: Client, run: WorkflowRun) -> Transition:
    """Reads a finished run's report. A failed run may have one too, which says why."""
    assert job.request
    try:
        report = await fetch_report(client, run.id, job.head)
        if report is None:
            step = await failed_step(client, run.id) if run.conclusion == "failure" else None
            return job.failure(why_no_report(run.conclusion, step, job.request))
        return job.result(checked_against_pool(report, job.request))
    except BadArtifact as error:
        return job.failure(str(error))


def _no_runner(request: WorkflowRequest) -> str:
    return (
        f"no runner {which_runners(request.runs_on, request.runner_group)} took the job in "
        f"{request.runner_wait:g} s. Bring one online, or mend `runs_on`, or raise `gpu.runner_wait`; then "
        "press Re-run. If one is idle, check that its runner group admits this repository"
    )


def _too_long(request: WorkflowRequest) -> str:
    limit = "the pool's `timeout`" if request.pool else "`budget`"
    return (
        f"the run was stopped at its timeout of {request.timeout:g} s. If the run's log shows that the "
        f"runner was still at work, raise {limit}; if not, check the machine"
    )
