"""The stages that write to GitHub: a queued check before the sweep, and the result after it."""

import asyncio
import logging
from http import HTTPStatus

from bot.github.checks import CheckResult, complete_check, find_checks, open_check
from bot.github.client import Client
from bot.github.comments import Comment, post_comment
from bot.github.events import Cause, Lane, PullEvent
from bot.github.posts import (
    ReviewResult,
    cancelled_result,
    check_result,
    comment_for,
    comment_for_both,
    gpu_check_result,
)
from bot.github.repository import Pull, read_pull
from bot.github.suggestions.posting import suggest
from bot.github.transport import GitHubUnavailable, Refused
from bot.service.job import Job, Stage, Transition
from bot.service.queue import Queue
from bot.service.staleness import GROUP_LEFT

# A refusal of the comment may pass. After these, the check goes ahead without it.
COMMENT_RETRIES = 2
# The check is complete by then and the comment has each fix, so suggestions get only a few tries.
SUGGESTION_TRIES = 5

log = logging.getLogger(__name__)


async def announce(job: Job, client: Client) -> Transition:
    stage = Stage.QUEUE if job.lane is Lane.GPU else Stage.SWEEP
    return Transition(job=job.at(stage, check_id=await _check_of(job, client)))


async def publish(job: Job, client: Client, queue: Queue) -> Transition:
    if job.superseded:
        await _cancel(job, client, job.superseded)
        return Transition(job=job.published())
    if job.is_group:
        return await publish_check_alone(job, client)
    # A refusal is for the check alone, and is given on a closed pull request too.
    pull = None if job.outcome and job.outcome.refusal else await _pull_if_readable(job, client)
    outdated = job.outdated_by(pull) if pull else None
    if outdated or job.outcome is None:
        why = outdated or "a new review was started"
        await _cancel(job, client, why)
        # The delivery that says so is late, or lost. Do not leave the pull request waiting for it.
        head = pull.head if pull else job.head
        again = PullEvent(cause=Cause.CHANGED, repository=job.event.repository, head=head)
        return Transition(job=job.published(superseded=why), follow_up=again)
    refusal = (
        await _comment(job, client, pull, await _wording(job, job.outcome, pull, queue)) if pull else None
    )
    run_url = client.run_url(job.run_id) if job.run_id else None
    if job.lane is Lane.GPU:
        result = gpu_check_result(job.outcome, refusal, run_url)
    else:
        result = check_result(job.outcome, refusal, run_url, labels=pull.label_names if pull else ())
    check = await _check_of(job, client)
    await _finish(job, client, check, result)
    if pull and job.lane is Lane.CPU:
        await _suggest(job, job.outcome, client, pull)
    return Transition(job=job.published(check_id=check))


async def publish_check_alone(job: Job, client: Client) -> Transition:
    """For a merge group, which has no conversation, and for a job that has failed at everything else."""
    if job.superseded or job.outcome is None:
        why = job.superseded or GROUP_LEFT
        await _cancel(job, client, why)
        return Transition(job=job.published(superseded=why))
    check, outcome = await _check_of(job, client), job.outcome.model_copy(update={"offer": None})
    await _finish(
        job, client, check, check_result(outcome, None, client.run_url(job.run_id) if job.run_id else None)
    )
    return Transition(job=job.published(check_id=check))


async def _check_of(job: Job, client: Client) -> int:
    return job.check_id or await open_check(client, job.pull, job.head, job.key, job.lane.check_name)


async def _cancel(job: Job, client: Client, why: str) -> None:
    await _finish(job, client, job.check_id, cancelled_result(why, job.lane))


async def _finish(job: Job, client: Client, check: int | None, result: CheckResult) -> None:
    """Also completes any run of this job whose creation we never heard back about."""
    found = await find_checks(client, job.head, job.key, job.lane.check_name)
    for each in dict.fromkeys(filter(None, (check, *found))):
        await complete_check(client, each, result)


async def _wording(job: Job, outcome: ReviewResult, pull: Pull, queue: Queue) -> Comment:
    """Either lane may finish first, and each writes the whole comment from what both have."""
    other = await asyncio.to_thread(queue.latest_result, job, Lane.CPU if job.lane is Lane.GPU else Lane.GPU)
    theirs = other.outcome if other else None
    current = theirs if other and not other.outdated_by(pull) else None
    if job.lane is Lane.GPU:
        return comment_for_both(current, outcome)
    if current:
        return comment_for_both(outcome, current)
    return comment_for(outcome, earlier_gpu=theirs.report if theirs else None)


async def _pull_if_readable(job: Job, client: Client) -> Pull | None:
    try:
        return await read_pull(client, job.pull)
    except Refused:
        # A job that was given up has no plan, and this refusal may be the very thing that it must report.
        if job.plan:
            raise
        return None


async def _comment(job: Job, client: Client, pull: Pull, comment: Comment) -> str | None:
    """Why GitHub refused it, if it did. A locked conversation must not hold up the check."""
    try:
        await post_comment(client, job.pull, comment)
    except Refused as refusal:
        if refusal.status == HTTPStatus.UNAUTHORIZED or (job.strikes < COMMENT_RETRIES and not pull.locked):
            raise
        return str(refusal)
    return None


async def _suggest(job: Job, outcome: ReviewResult, client: Client, pull: Pull) -> None:
    """No failure here may make the job give up, which would put "could not check" in place of its result."""
    try:
        await suggest(client, job.pull, pull, outcome.report, outcome.suggestions)
    except (Refused, GitHubUnavailable) as error:
        if isinstance(error, GitHubUnavailable) and job.attempts < SUGGESTION_TRIES:
            raise
        log.warning("the suggestions were left as they are: %s", error)
    except Exception:
        log.exception("the suggestions were left as they are")
