"""Triage for the GPU runs that the base branch's config asks for, with no person's approval."""

import asyncio

from bot.github.checks import post_completed
from bot.github.client import Client
from bot.github.events import Cause, Lane, MergeGroup, PullEvent
from bot.github.posts import not_for_gpus
from bot.github.repository import Pull, can_write, changed_paths, paths_between, read_policy, read_pull
from bot.policy import Policy
from bot.policy.gpu import WRITERS, Automatic
from bot.service.job import Job, ReviewPlan, Stage, Transition
from bot.service.lane.approval import queued
from bot.service.queue import Queue
from bot.service.staleness import is_outdated


def automatic_run(review: Job, policy: Policy, group: MergeGroup | None = None) -> PullEvent | None:
    """The event that has a commit, whose CPU review was just accepted, considered for the GPUs."""
    if review.stage is not Stage.ANNOUNCE or not _wanted(policy, group):
        return None
    return PullEvent(cause=Cause.GPU_AUTO, repository=review.event.repository, head=review.head, group=group)


def _wanted(policy: Policy, group: MergeGroup | None) -> Automatic | None:
    auto = policy.gpu.auto
    return auto if auto and policy.gpu.pools and (auto.merge_queue or not group) else None


async def triage_automatic(job: Job, client: Client, queue: Queue) -> Transition:
    earlier = await asyncio.to_thread(queue.latest, job, Lane.GPU)
    if group := job.event.group:
        return job.done() if earlier else await _triage_group(job, group, client)
    pull = await read_pull(client, job.pull)
    revoke = earlier.withdrawn_by(pull) if earlier else None
    has_job = earlier and not earlier.outdated_by(pull) and not (earlier.is_pending and revoke)
    if has_job or job.withdrawn_by(pull):
        return job.done(revoke=revoke)
    return Transition(job=await _triage_pull(job, pull, client, queue), revoke=revoke)


async def _triage_pull(job: Job, pull: Pull, client: Client, queue: Queue) -> Job:
    policy, _ = await read_policy(client, pull.base_branch)
    if not (auto := _wanted(policy, None)):
        return job.at(Stage.DONE)
    changed = await changed_paths(client, job.pull)
    if not auto.covers(changed):
        return await _passed_over(job, client, "it changes none of the paths that need them")
    if await _is_trusted(job, pull, auto, client, queue):
        plan = ReviewPlan(head=pull.head, base_branch=pull.base_branch)
        return await queued(job, client, plan, policy, changed)
    if auto.merge_queue:
        return await _passed_over(job, client, "it will run in the merge queue")
    # There is no check until someone approves the commit.
    return job.at(Stage.DONE)


async def _triage_group(job: Job, group: MergeGroup, client: Client) -> Transition:
    """Whoever wrote a group's commits, someone with write access has queued each for the base branch."""
    policy, _ = await read_policy(client, group.base_branch)
    plan = ReviewPlan(
        head=job.head, base_branch=group.base_branch, ref=group.ref, base_commit=group.base_commit
    )
    if await is_outdated(job.at(job.stage, plan=plan), client):
        return job.done()
    auto, changed = _wanted(policy, group), await paths_between(client, group.base_commit, job.head)
    if auto and auto.covers(changed):
        return Transition(job=await queued(job, client, plan, policy, changed))
    return Transition(job=await _passed_over(job, client, "it changes none of the paths that need them"))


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


async def _passed_over(job: Job, client: Client, why: str) -> Job:
    await post_completed(client, job.head, job.key, Lane.GPU.check_name, not_for_gpus(why, not job.is_group))
    return job.at(Stage.DONE)
