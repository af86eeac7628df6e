"""Triage for a merge group. Only someone with write access can queue a pull request, so its code may run."""

import asyncio
from contextlib import suppress

from bot.github.checks import post_completed
from bot.github.client import Client
from bot.github.events import Cause, Lane
from bot.github.posts import NOT_FOR_GROUPS
from bot.github.repository import read_policy, read_ref
from bot.policy import ConfigError
from bot.service.history import History
from bot.service.job import Job, RetryableError, ReviewPlan, Stage, Transition
from bot.service.staleness import GROUP_LEFT

# A branch may show a moment after its delivery, and a group that gets no check holds up the whole queue.
BRANCH_LOOKUPS = 3


async def triage_group(job: Job, client: Client, history: History) -> Transition:
    left = Transition(job=job.at(Stage.DONE), supersede=GROUP_LEFT)
    events = [
        each.event for each in await asyncio.to_thread(history.events, job, Cause.GROUPED, Cause.UNGROUPED)
    ]
    group = events[0].group if events else None
    if group is None or any(event.cause is Cause.UNGROUPED for event in events):
        return left
    if await read_ref(client, group.ref) != job.head:
        if job.attempts < BRANCH_LOOKUPS:
            raise RetryableError("the merge group's branch is not there")
        return left
    current = await asyncio.to_thread(history.current_plan, job)
    if current and job.event.cause is not Cause.RERUN:
        return Transition(job=job.at(Stage.DONE))
    # The CPU check reports a config that is not valid.
    with suppress(ConfigError):
        if (await read_policy(client, group.base_branch)).gpu.pools:
            await post_completed(client, job.head, job.key, Lane.GPU.check_name, NOT_FOR_GROUPS)
    plan = ReviewPlan(
        head=job.head, base_branch=group.base_branch, ref=group.ref, base_commit=group.base_commit
    )
    return Transition(job=job.at(Stage.ANNOUNCE, plan=plan), supersede="a new review was started")
