"""The stages that write to GitHub: a queued check before the sweep, and the result after it."""

from http import HTTPStatus

from bot.github.checks import complete_check, find_check, open_check
from bot.github.client import Client, Refused
from bot.github.comment import post_comment
from bot.github.events import Cause, Event
from bot.github.posts import Outcome, cancelled_result, check_result, comment_for
from bot.github.pulls import Pull, read_pull
from bot.service.job import Job, Move, Stage


async def announce(job: Job, client: Client) -> Move:
    return Move(job=job.at(Stage.SWEEP, check_id=await open_check(client, job.pull, job.head, job.key)))


async def publish(job: Job, client: Client) -> Move:
    if job.superseded:
        await _cancel(job, client, job.superseded)
        return Move(job=job.at(Stage.DONE))
    pull = await _pull_if_readable(job, client)
    outdated = job.outdated_by(pull) if pull else None
    if outdated or job.outcome is None:
        why = outdated or "a new review was started"
        await _cancel(job, client, why)
        # The delivery that says so is late, or lost. Do not leave the pull request waiting for it.
        head = pull.head if pull else job.head
        again = Event(cause=Cause.CHANGED, repository=job.event.repository, head=head)
        return Move(job=job.at(Stage.DONE, superseded=why), follow_up=again)
    refusal = await _comment(job, client, job.outcome) if pull else None
    check = job.check_id or await open_check(client, job.pull, job.head, job.key)
    await complete_check(client, check, check_result(job.outcome, refusal))
    return Move(job=job.at(Stage.DONE, check_id=check))


async def _cancel(job: Job, client: Client, why: str) -> None:
    # With no id, there may still be a run whose creation we never heard back about.
    if check := job.check_id or await find_check(client, job.head, job.key):
        await complete_check(client, check, cancelled_result(why))


async def _pull_if_readable(job: Job, client: Client) -> Pull | None:
    try:
        return await read_pull(client, job.pull)
    except Refused:
        # A job that was given up has no plan, and this refusal may be the very thing that it must report.
        if job.plan:
            raise
        return None


async def _comment(job: Job, client: Client, outcome: Outcome) -> str | None:
    """Why GitHub refused it, if it did. A locked conversation must not hold up the check."""
    try:
        await post_comment(client, job.pull, comment_for(outcome))
    except Refused as refusal:
        if refusal.status == HTTPStatus.UNAUTHORIZED:
            raise
        return str(refusal)
    return None
