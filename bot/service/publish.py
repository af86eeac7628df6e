"""The stages that write to GitHub: a queued check before the sweep, and the result after it."""

import asyncio
import logging
from collections.abc import Awaitable, Collection
from http import HTTPStatus
from typing import TypeVar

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
    refusal_note,
)
from bot.github.repository import Pull, read_pull
from bot.github.suggestions.posting import suggest
from bot.github.transport import GitHubUnavailable, Refused
from bot.service.job import Job, Stage, Transition
from bot.service.queue import Queue
from bot.service.retry import POST_RETRIES
from bot.service.rollout import is_advisory
from bot.service.scheduled import update_issue
from bot.service.staleness import GROUP_LEFT

T = TypeVar("T")

# Suggestions get few tries, as the check is complete by then and the comment already has each fix.
SUGGESTION_TRIES = 5

log = logging.getLogger(__name__)


async def announce(job: Job, client: Client) -> Transition:
    stage = Stage.QUEUE if job.lane is Lane.GPU else Stage.SWEEP
    return job.to(stage, check_id=await _check_of(job, client))


async def publish(job: Job, client: Client, queue: Queue) -> Transition:
    if job.is_scheduled and job.outcome:
        job = job.at(Stage.PUBLISH, outcome=await update_issue(job, job.outcome, client, queue))
    if job.superseded or job.is_group or job.is_scheduled:
        return await publish_check_alone(job, client)
    # A refused GPU request gets only a check, even on a closed pull request.
    is_refused = bool(job.outcome and job.outcome.refusal)
    pull = None if is_refused else await _unless_given_up(job, read_pull(client, job.pull))
    outdated = job.outdated_by(pull) if pull else None
    if outdated or job.outcome is None:
        why = outdated or "a new review was started"
        await _cancel(job, client, why)
        # The webhook for that change is late or lost, so queue a review in its place.
        head = pull.head if pull else job.head
        again = PullEvent(cause=Cause.CHANGED, repository=job.event.repository, head=head)
        return Transition(job=job.published(superseded=why), follow_up=again)
    refusal = await _comment(job, job.outcome, client, pull, queue) if pull else None
    note = refusal_note("comment", refusal) if refusal else None
    labels = pull.label_names if pull and job.lane is Lane.CPU else ()
    published = await _complete(job, job.outcome.model_copy(update={"posting_note": note}), client, labels)
    if pull and job.lane is Lane.CPU:
        await _suggest(job, job.outcome, client, pull)
    return published


async def publish_check_alone(job: Job, client: Client) -> Transition:
    """Publishes with no comment: if it is no pull request, is cancelled, or is out of tries."""
    if job.superseded or job.outcome is None:
        why = job.superseded or GROUP_LEFT
        await _cancel(job, client, why)
        return Transition(job=job.published(superseded=why))
    return await _complete(job, job.outcome.model_copy(update={"offer": None}), client)


async def _complete(
    job: Job, outcome: ReviewResult, client: Client, labels: Collection[str] = ()
) -> Transition:
    """Completes the check. The outcome is saved as it was posted, for the status page."""
    if check_result(outcome).conclusion.is_failing:
        advisory = await _unless_given_up(job, is_advisory(client))
        outcome = outcome.model_copy(update={"advisory": bool(advisory)})
    check = await _check_of(job, client)
    await _finish(job, client, check, check_result(outcome, client.run_url(job.run_id), labels))
    return Transition(job=job.published(check_id=check, outcome=outcome))


async def _check_of(job: Job, client: Client) -> int:
    return job.check_id or await open_check(client, job.pull, job.head, job.key, job.check_name)


async def _cancel(job: Job, client: Client, why: str) -> None:
    await _finish(job, client, job.check_id, cancelled_result(why, Lane.CPU if job.is_group else job.lane))


async def _finish(job: Job, client: Client, check: int | None, result: CheckResult) -> None:
    """Completes the job's check, and any duplicate whose creation GitHub never confirmed to us."""
    found = await find_checks(client, job.head, job.key, job.check_name)
    for each in dict.fromkeys(filter(None, (check, *found))):
        await complete_check(client, each, result)


async def _comment_text(job: Job, outcome: ReviewResult, pull: Pull, queue: Queue) -> Comment:
    """Builds the whole comment from both lanes' results, as either lane may finish first."""
    other = await asyncio.to_thread(queue.latest_result, job, Lane.CPU if job.lane is Lane.GPU else Lane.GPU)
    theirs = other.outcome if other else None
    current = theirs if other and not other.outdated_by(pull) else None
    if job.lane is Lane.GPU:
        return comment_for_both(current, outcome)
    if current:
        return comment_for_both(outcome, current)
    return comment_for(outcome, earlier_gpu=theirs.report if theirs else None)


async def _unless_given_up(job: Job, read: Awaitable[T]) -> T | None:
    try:
        return await read
    except Refused:
        # A job that was given up has no plan, and may have to report this very refusal.
        if job.plan:
            raise
        return None


async def _comment(job: Job, outcome: ReviewResult, client: Client, pull: Pull, queue: Queue) -> str | None:
    """Posts the comment, or returns why GitHub refused. A locked conversation must not block the check."""
    try:
        await post_comment(client, job.pull, await _comment_text(job, outcome, pull, queue))
    except Refused as refusal:
        if refusal.status == HTTPStatus.UNAUTHORIZED or (job.strikes < POST_RETRIES and not pull.locked):
            raise
        return str(refusal)
    return None


async def _suggest(job: Job, outcome: ReviewResult, client: Client, pull: Pull) -> None:
    """Posts suggestions. Errors are only logged, or giving up would replace the finished result."""
    try:
        await suggest(client, job.pull, pull, outcome.report, outcome.suggestions)
    except (Refused, GitHubUnavailable) as error:
        if isinstance(error, GitHubUnavailable) and job.attempts < SUGGESTION_TRIES:
            raise
        log.warning("the suggestions were left as they are: %s", error)
    except Exception:
        log.exception("the suggestions were left as they are")
