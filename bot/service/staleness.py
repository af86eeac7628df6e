"""Asks GitHub whether the commit that a job reviews is still the one to review."""

from bot.github.client import Client
from bot.github.events import Cause, PullEvent
from bot.github.repository import read_pull, read_ref
from bot.service.job import Job, Stage, Transition

GROUP_LEFT = "the merge group has left the queue"


async def is_outdated(job: Job, client: Client) -> bool:
    """Whether the pull request has moved on, or the merge group has left the queue and lost its branch."""
    if job.superseded:
        return True
    if job.is_scheduled:
        return False
    if job.plan and job.plan.ref:
        return await read_ref(client, job.plan.ref) != job.head
    return job.outdated_by(await read_pull(client, job.pull)) is not None


async def withdrawal(job: Job, client: Client) -> Transition | None:
    """Cancels a review in GitHub Actions if it is outdated and the webhook for that is late or lost."""
    if job.is_group or job.is_scheduled:
        return job.to(Stage.PUBLISH, superseded=GROUP_LEFT) if await is_outdated(job, client) else None
    pull = await read_pull(client, job.pull)
    why = job.withdrawn_by(pull)
    again = PullEvent(cause=Cause.CHANGED, repository=job.event.repository, head=pull.head)
    return Transition(job=job.at(Stage.PUBLISH, superseded=why), follow_up=again) if why else None
