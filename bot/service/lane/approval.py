"""Triage for the GPU lane: accepts, refuses or revokes the approval of a commit."""

import asyncio
from collections.abc import Collection

from bot.github.client import Client
from bot.github.events import Cause, Lane, PullEvent
from bot.github.posts import GpuOffer, ReviewResult
from bot.github.repository import Pull, can_write, changed_paths, default_branch, read_policy, read_pull
from bot.model import Verdict
from bot.policy import CONFIG_PATH, Policy
from bot.render.markdown import code
from bot.service.config_choice import commit_to_compare_with
from bot.service.job import Job, ReviewPlan, Stage, Transition, WorkflowRequest, could_not_check
from bot.service.lane.pools import gpus_needed, smallest_fit
from bot.service.queue import Queue


async def triage_gpu(job: Job, client: Client, queue: Queue) -> Transition:
    event, pull = job.event, await read_pull(client, job.pull)
    earlier = await asyncio.to_thread(queue.latest, job, Lane.GPU)
    revoke = earlier.withdrawn_by(pull) if earlier else None
    nothing = job.done(revoke=revoke)
    if event.cause is Cause.CANCEL:
        return await _cancel(job, client, queue) or nothing
    policy, config_error = await read_policy(client, pull.base_branch)
    if event.label is not None and policy.is_skip_label(event.label):
        again = PullEvent(cause=Cause.CHANGED, repository=event.repository, head=pull.head)
        return nothing.model_copy(update={"follow_up": again})
    if event.label is not None:
        ours, added = event.label.lower() == policy.gpu.label.lower(), event.cause is Cause.LABELED
        # If the label has been added or removed again since, leave the decision to that later webhook.
        if not ours or added != pull.has_label(event.label):
            return nothing
        if not added:
            return job.done(revoke="the label was removed")
    if earlier and earlier.outdated_by(pull):
        earlier = None
    if earlier and earlier.is_pending and not revoke:
        return nothing
    writer = await can_write(client, event.sender)
    why = why_refused(event, pull, writer, approved_before=bool(earlier))
    if why := why or why_unready(policy, config_error):
        # Post no refusal over a real result: GitHub shows only the newest check.
        if earlier and earlier.outcome and earlier.outcome.report.verdict is not Verdict.COULD_NOT_CHECK:
            return nothing
        refusal = ReviewResult(report=could_not_check(why, pull.head), refusal=why, offer=GpuOffer.of(policy))
        return Transition(job=job.at(Stage.PUBLISH, head=pull.head, outcome=refusal), revoke=revoke)
    # The changed files matter only if they could trigger a suite that needs more GPUs.
    decisive = gpus_needed(policy, None) > gpus_needed(policy, ())
    changed = await changed_paths(client, job.pull) if decisive else ()
    plan = ReviewPlan(head=pull.head, base_branch=pull.base_branch)
    return Transition(job=await queued(job, client, plan, policy, changed), revoke=revoke)


async def why_not_for_gpus(client: Client, pull: Pull) -> str | None:
    """Why the head cannot run on GPUs even with a valid approval."""
    if pull.draft:
        return "the pull request is a draft"
    return why_unready(*await read_policy(client, pull.base_branch))


def why_refused(event: PullEvent, pull: Pull, writer: bool, approved_before: bool) -> str | None:
    """Why the event is not a valid approval, as Markdown that follows "because"."""
    if not writer:
        return f"{code(event.sender or 'ghost')} has no write access to this repository"
    if not pull.is_open:
        return "the pull request is closed"
    if event.head != pull.head:
        return f"the approval was for commit {code(event.head[:7])}, and another has been pushed since"
    if pull.draft:
        return "the pull request is a draft"
    if event.cause is Cause.GPU_RERUN and not approved_before:
        return "Re-run only repeats a job that was approved"
    return None


def why_unready(policy: Policy, config_error: str | None) -> str | None:
    if config_error:
        return f"the base branch's config is not valid: {code(config_error)}"
    if not policy.gpu.pools:
        return f"the base branch's `{CONFIG_PATH}` lists no runners under `gpu.pools`"
    return None


async def queued(
    job: Job, client: Client, plan: ReviewPlan, policy: Policy, changed: Collection[str] | None
) -> Job:
    """The job, accepted for the pool that fits a change to these paths."""
    pool = smallest_fit(policy.gpu.pools, gpus_needed(policy, changed))
    request = WorkflowRequest(
        workflow=policy.gpu.workflow,
        ref=await default_branch(client),
        base=await commit_to_compare_with(client, plan),
        # The workflow has no input to spare, and reads the pool's needs from here.
        config=policy.model_copy(update={"runner": pool.runner}).as_text(),
        runs_on=pool.runs_on,
        runner_group=pool.group,
        timeout=pool.timeout,
        runner_wait=policy.gpu.runner_wait,
        pool=pool,
        label=job.event.label,
    )
    return job.at(Stage.ANNOUNCE, plan=plan, request=request)


async def _cancel(job: Job, client: Client, queue: Queue) -> Transition | None:
    if not await can_write(client, job.event.sender):
        return None
    review = await asyncio.to_thread(queue.latest, job, Lane.CPU)
    why = "someone with write access asked for it"
    return job.done(revoke=why, supersede=why if review and review.is_pending else None)
