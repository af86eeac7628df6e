"""Whether what a job reviews is still there to be reviewed: a pull request's head, or a merge group."""

from bot.github.client import Client
from bot.github.repository import read_pull, read_ref
from bot.service.job import Job, Stage, Transition

GROUP_LEFT = "the merge group has left the queue"


async def is_outdated(job: Job, client: Client) -> bool:
    """A merge group has no pull request to read. Its branch is deleted when it leaves the queue."""
    if job.superseded:
        return True
    if job.plan and job.plan.ref:
        return await read_ref(client, job.plan.ref) != job.head
    return job.outdated_by(await read_pull(client, job.pull)) is not None


async def withdrawal(job: Job, client: Client) -> Transition | None:
    """Ends a review in GitHub Actions if a delivery that is late, or lost, would have."""
    if not job.is_group:
        return job.withdrawal(await read_pull(client, job.pull))
    return (
        Transition(job=job.at(Stage.PUBLISH, superseded=GROUP_LEFT))
        if await is_outdated(job, client)
        else None
    )
