"""Triage for the GPU check of a commit that nobody has approved: the config runs it, waives it, or waits."""

import asyncio

from bot.github.checks import CheckResult, newest_title, post_completed
from bot.github.client import Client
from bot.github.events import Cause, Lane, MergeGroup, PullEvent
from bot.github.posts import GpuOffer, ReviewResult, not_for_gpus, skipped_result, waives_gpus
from bot.github.repository import (
    MAX_FILES,
    Pull,
    can_write,
    changed_paths,
    paths_between,
    read_policy,
    read_pull,
)
from bot.policy import Policy
from bot.policy.gpu import WRITERS, Automatic
from bot.service.job import Job, ReviewPlan, Stage, Transition
from bot.service.lane.approval import queued
from bot.service.queue import Queue
from bot.service.staleness import is_outdated

_OTHER_PATHS = "it changes none of the paths that need them"


def automatic_run(review: Job, asked: bool = False, group: MergeGroup | None = None) -> PullEvent:
    """The event that settles the GPU check of an accepted review. It names who asked, if anyone did."""
    return PullEvent(
        cause=Cause.GPU_AUTO,
        repository=review.event.repository,
        head=review.head,
        sender=review.event.sender if asked else None,
        group=group,
    )


def wanted_runs(policy: Policy, group: MergeGroup | None) -> Automatic | None:
    auto = policy.gpu.auto
    return auto if auto and policy.gpu.pools and (auto.merge_queue or not group) else None


async def triage_automatic(job: Job, client: Client, queue: Queue) -> Transition:
    earlier = await asyncio.to_thread(queue.latest, job, Lane.GPU)
    if group := job.event.group:
        return job.done() if earlier else await _triage_group(job, group, client)
    pull = await read_pull(client, job.pull)
    revoke = earlier.withdrawn_by(pull) if earlier else None
    if earlier and (earlier.outdated_by(pull) or (earlier.is_pending and revoke)):
        earlier = None
    shown = await newest_title(client, job.head, Lane.GPU.check_name)
    # A person asked for the CPU review only, which must not undo a cancellation or hide a result.
    is_settled = job.event.sender and shown is not None and not waives_gpus(shown)
    if is_settled or job.withdrawn_by(pull):
        return job.done(revoke=revoke)
    review = await asyncio.to_thread(queue.latest, job, Lane.CPU)
    if not (review and review.plan and review.plan.skipped):
        return Transition(job=await _triage_pull(job, pull, earlier, shown, client, queue), revoke=revoke)
    if earlier and (earlier.id > review.id or job.event.sender):
        # It was approved in spite of the skip.
        return job.done()
    if earlier and earlier.is_pending:
        # Its check must be cancelled first, as GitHub shows the newest.
        return Transition(job=job.at(Stage.DONE), revoke="it is now skipped", follow_up=job.event)
    skipped = skipped_result(review.plan.skipped, Lane.GPU)
    return Transition(job=await _waived(job, client, skipped, shown), revoke=revoke)


async def _triage_pull(
    job: Job, pull: Pull, earlier: Job | None, shown: str | None, client: Client, queue: Queue
) -> Job:
    is_waived = waives_gpus(shown or "")
    if earlier:
        if is_waived and earlier.outcome:
            # A skip has hidden this result.
            return job.at(Stage.PUBLISH, outcome=earlier.outcome, run_id=earlier.run_id)
        return job.at(Stage.DONE)
    policy, _ = await read_policy(client, pull.base_branch)
    if (auto := wanted_runs(policy, None)) and pull.changed_files <= MAX_FILES:
        changed = await changed_paths(client, job.pull)
        if not auto.covers(changed):
            return await _waived(job, client, not_for_gpus(_OTHER_PATHS, True), shown)
        if await _is_trusted(job, pull, auto, client, queue):
            plan = ReviewPlan(head=pull.head, base_branch=pull.base_branch)
            return await queued(job, client, plan, policy, changed)
        if auto.merge_queue:
            return await _waived(job, client, not_for_gpus("it will run in the merge queue", True), shown)
    if not is_waived:
        # There is no check until someone approves the commit.
        return job.at(Stage.DONE)
    # A check cannot be deleted, so one that no longer holds must be replaced.
    why = "it is no longer left out, and needs an approval"
    refusal = ReviewResult(report=job.not_checked(why), refusal=why, offer=GpuOffer.of(policy))
    return job.at(Stage.PUBLISH, outcome=refusal)


async def _triage_group(job: Job, group: MergeGroup, client: Client) -> Transition:
    """Whoever wrote a group's commits, someone with write access has queued each for the base branch."""
    policy, _ = await read_policy(client, group.base_branch)
    plan = ReviewPlan(
        head=job.head, base_branch=group.base_branch, ref=group.ref, base_commit=group.base_commit
    )
    if await is_outdated(job.at(job.stage, plan=plan), client):
        return job.done()
    auto, changed = wanted_runs(policy, group), await paths_between(client, group.base_commit, job.head)
    if auto and auto.covers(changed):
        return Transition(job=await queued(job, client, plan, policy, changed))
    return Transition(job=await _waived(job, client, not_for_gpus(_OTHER_PATHS, False)))


async def _is_trusted(job: Job, pull: Pull, auto: Automatic, client: Client, queue: Queue) -> bool:
    """Whether the config names the author and, for a fork, someone who pushed this very commit."""

    async def is_named(login: str | None) -> bool:
        is_listed = login is not None and login.lower() in set(auto.authors) - {WRITERS}
        return is_listed or (WRITERS in auto.authors and await can_write(client, login))

    if not await is_named(pull.author):
        return False
    if not pull.from_fork:
        return True
    pushers = await asyncio.to_thread(queue.senders, job, pull.head, Cause.PUSHED)
    return True in [await is_named(login) for login in sorted(pushers)]


async def _waived(job: Job, client: Client, result: CheckResult, shown: str | None = None) -> Job:
    if result.title != shown:
        await post_completed(client, job.head, job.key, Lane.GPU.check_name, result)
    return job.at(Stage.DONE)
