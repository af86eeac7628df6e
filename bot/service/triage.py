"""The first stage: decides whether a pull request or merge group needs a review, or an end to one.

Webhooks come late, twice and out of order, so the decision rests on what GitHub says now.
"""

import asyncio
from functools import partial

from bot.github.checks import post_completed
from bot.github.client import Client
from bot.github.events import Cause, Lane
from bot.github.posts import NOT_FOR_GROUPS, ReviewResult
from bot.github.repository import MAX_FILES, Pull, can_write, read_policy, read_pull, read_ref
from bot.policy import Policy, RunTestsFor
from bot.service.job import Job, RetryableError, ReviewPlan, Stage, Transition
from bot.service.lane.automatic import automatic_run, wanted_runs
from bot.service.queue import Queue
from bot.service.rollout import accepted, has_gpu_check, why_branch_skipped, why_skipped
from bot.service.staleness import GROUP_LEFT
from bot.service.trust import Contributors, why_withheld

# A group's branch may appear a moment after its webhook, and a group with no check blocks the whole queue.
BRANCH_LOOKUPS = 3
_ASKED_FOR = (Cause.RERUN, Cause.APPROVE)


async def triage(job: Job, client: Client, queue: Queue, sandboxed: bool) -> Transition:
    pull = await read_pull(client, job.pull)
    on_gpus = await asyncio.to_thread(queue.latest, job, Lane.GPU)
    transition = await _review_or_not(job, pull, client, queue, sandboxed)
    return transition.model_copy(update={"revoke": on_gpus.withdrawn_by(pull) if on_gpus else None})


async def _review_or_not(job: Job, pull: Pull, client: Client, queue: Queue, sandboxed: bool) -> Transition:
    asked = job.event.cause in _ASKED_FOR and job.event.head == pull.head
    rerun = asked and job.event.cause == Cause.RERUN
    if why := why_not_reviewed(pull, asked):
        return job.done(supersede=why)
    policy, _ = await read_policy(client, pull.base_branch)
    if skipped := await why_skipped(client, job.pull, pull, policy):
        # Checks belong to the commit, so a skipped one would let its other pull request merge too.
        is_shared = await asyncio.to_thread(queue.is_reviewed_elsewhere, job, pull.head)
        if is_shared and not pull.has_label(policy.skip_label or ""):
            return job.done(supersede="it is now skipped")
        plan = ReviewPlan(head=pull.head, base_branch=pull.base_branch, skipped=skipped)
    else:
        # Outside the sandbox a test can read the App's key, so there the config cannot widen who is trusted.
        plan = await _plan(job, pull, client, queue, policy if sandboxed else Policy(), rerun)
    review = accepted(job, plan)
    if pull.changed_files > MAX_FILES and not skipped:
        why = f"it changes {pull.changed_files:,} files, and the limit is {MAX_FILES:,}. Split it up"
        review = review.at(Stage.PUBLISH, outcome=ReviewResult(report=review.not_checked(why)))
    on_gpus = automatic_run(review, asked) if await has_gpu_check(client, plan, policy) else None
    current = await asyncio.to_thread(queue.latest, job, Lane.CPU)
    if current and plan.is_same_review_as(current.plan) and not rerun:
        # A review that a person asked for, as on a draft, may not have offered the commit to the GPUs.
        was_offered = current.event.cause not in _ASKED_FOR
        return Transition(job=job.at(Stage.DONE), follow_up=None if was_offered else on_gpus)
    return Transition(
        job=review, supersede=why_replaced(current.plan if current else None, plan), follow_up=on_gpus
    )


async def _plan(
    job: Job, pull: Pull, client: Client, queue: Queue, policy: Policy, rerun: bool
) -> ReviewPlan:
    senders = partial(queue.senders, job, pull.head)
    people = Contributors(
        author=pull.author,
        fork_pushers=await asyncio.to_thread(senders, Cause.PUSHED) if pull.from_fork else None,
        requester=job.event.sender if rerun else None,
        approvers=await asyncio.to_thread(senders, Cause.APPROVE),
    )
    writers = {login for login in sorted(people.logins) if await can_write(client, login)}
    is_open_to_all = policy.run_tests_for is RunTestsFor.EVERYONE
    return ReviewPlan(
        head=pull.head,
        base_branch=pull.base_branch,
        withheld=None if is_open_to_all else why_withheld(people, writers, policy.trusted),
        by_writers=why_withheld(Contributors(people.author, people.fork_pushers), writers) is None,
    )


def why_not_reviewed(pull: Pull, rerun: bool) -> str | None:
    if not pull.is_open:
        return "the pull request was closed"
    if pull.draft and not rerun:
        return "the pull request is a draft"
    return None


def why_replaced(old: ReviewPlan | None, new: ReviewPlan) -> str:
    if old and old.head != new.head:
        return "another commit was pushed"
    if old and old.base_branch != new.base_branch:
        return "the base branch was changed"
    return "it is now skipped" if new.skipped else "a new review was started"


async def triage_group(job: Job, client: Client, queue: Queue) -> Transition:
    """Triages a merge group. Its code may always run, as only a writer can queue a pull request."""
    left = job.done(supersede=GROUP_LEFT, revoke=GROUP_LEFT)
    stored = await asyncio.to_thread(queue.events, job, Cause.GROUPED, Cause.UNGROUPED)
    group = stored[0].event.group if stored else None
    if group is None or any(each.event.cause is Cause.UNGROUPED for each in stored):
        return left
    if await read_ref(client, group.ref) != job.head:
        if job.attempts < BRANCH_LOOKUPS:
            raise RetryableError("the merge group's branch is not there")
        return left
    current = await asyncio.to_thread(queue.current_plan, job)
    if current and job.event.cause is not Cause.RERUN:
        return job.done()
    policy, _ = await read_policy(client, group.base_branch)
    on_default, _ = await read_policy(client)
    plan = ReviewPlan(
        head=job.head,
        base_branch=group.base_branch,
        ref=group.ref,
        base_commit=group.base_commit,
        skipped=why_branch_skipped(on_default, group.base_branch),
    )
    review = accepted(job, plan)
    on_gpus = automatic_run(review, group=group) if wanted_runs(policy, group) and not plan.skipped else None
    if not on_gpus and await has_gpu_check(client, plan, policy):
        await post_completed(client, job.head, job.key, Lane.GPU.check_name, NOT_FOR_GROUPS)
    return Transition(job=review, supersede="a new review was started", follow_up=on_gpus)
