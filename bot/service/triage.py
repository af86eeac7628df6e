"""The first stage: does the pull request, as it is now, need a review, or an end to one?

Deliveries come late, twice and out of order, so the answer rests on what GitHub says now and not on them.
"""

import asyncio

from bot.github.client import Client
from bot.github.events import Cause, Lane
from bot.github.posts import ReviewResult
from bot.github.repository import MAX_FILES, Pull, can_write, read_policy, read_pull
from bot.policy import ConfigError, RunTestsFor
from bot.service.job import Job, ReviewPlan, Stage, Transition, could_not_check
from bot.service.queue import Queue
from bot.service.trust import Contributors, why_withheld


async def triage(job: Job, client: Client, queue: Queue, sandboxed: bool = False) -> Transition:
    """`confined` says whether tests run in a sandbox."""
    pull = await read_pull(client, job.pull)
    on_gpus = await asyncio.to_thread(queue.latest, job, Lane.GPU)
    transition = await _review_or_not(job, pull, client, queue, sandboxed)
    return transition.model_copy(update={"revoke": on_gpus.withdrawn_by(pull) if on_gpus else None})


async def _review_or_not(job: Job, pull: Pull, client: Client, queue: Queue, sandboxed: bool) -> Transition:
    asked = job.event.cause in (Cause.RERUN, Cause.APPROVE) and job.event.head == pull.head
    rerun = asked and job.event.cause == Cause.RERUN
    if why := why_not_reviewed(pull, asked):
        return Transition(job=job.at(Stage.DONE), supersede=why)
    contributors = Contributors(
        author=pull.author,
        fork_pushers=await asyncio.to_thread(queue.pushers, job, pull.head) if pull.from_fork else None,
        requester=job.event.sender if rerun else None,
        approvers=await asyncio.to_thread(queue.approvers, job, pull.head),
    )
    writers = {login for login in sorted(contributors.logins) if await can_write(client, login)}
    withheld = why_withheld(contributors, writers)
    if withheld and sandboxed and await _is_open_to_all(client, pull):
        withheld = None
    by_writers = why_withheld(Contributors(contributors.author, contributors.fork_pushers), writers) is None
    plan = ReviewPlan(head=pull.head, base_branch=pull.base_branch, withheld=withheld, by_writers=by_writers)
    current = await asyncio.to_thread(queue.current_plan, job)
    if plan.is_same_review_as(current) and not rerun:
        return Transition(job=job.at(Stage.DONE))
    review = job.at(Stage.ANNOUNCE, plan=plan, head=plan.head)
    if pull.changed_files > MAX_FILES:
        why = f"it changes {pull.changed_files:,} files, and the limit is {MAX_FILES:,}. Split it up"
        review = review.at(Stage.PUBLISH, outcome=ReviewResult(report=could_not_check(why, plan.head)))
    return Transition(job=review, supersede=why_replaced(current, plan))


async def _is_open_to_all(client: Client, pull: Pull) -> bool:
    try:
        return (await read_policy(client, pull.base_branch)).run_tests_for is RunTestsFor.EVERYONE
    except ConfigError:
        return False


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
    return "a new review was started"
