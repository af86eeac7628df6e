"""Runs the slash commands of one comment: checks who wrote it, queues their events, and replies."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from bot.github.client import Client
from bot.github.comments import Reaction, answer, post_notice_once, react
from bot.github.events import NO_COMMIT, Cause, CommandComment, PullEvent
from bot.github.repository import Pull, can_write, read_pull
from bot.github.transport import Refused
from bot.service.commands import COMMANDS, CommentTiming, usage, why_command_refused
from bot.service.job import Job, Stage, Transition
from bot.service.lane.approval import why_not_for_gpus
from bot.service.queue import Queue
from bot.service.retry import POST_RETRIES
from bot.service.settings import Timing

# Per person and pull request. Each reaction counts against GitHub's 500 creations an hour.
MAX_NON_WRITER_REACTIONS = 3

log = logging.getLogger(__name__)


async def run_commands(job: Job, client: Client, queue: Queue, timing: Timing) -> Transition:
    """Decides in one turn and replies in the next, so that a retried reply cannot change the decision."""
    assert job.event.comment
    if job.head == NO_COMMIT:
        return await _decide(job, job.event.comment, client, queue, timing)
    await _acknowledge(job, job.event.comment, client)
    return job.done()


async def _decide(
    job: Job, comment: CommandComment, client: Client, queue: Queue, timing: Timing
) -> Transition:
    """Queues the commands' events. Saves the head commit and any refusal on the job, for the reply."""
    sender = job.event.sender
    if not await can_write(client, sender):
        await _refuse_non_writer(job, comment, client, queue)
        return job.done()
    pull = await read_pull(client, job.pull)
    head_events = await asyncio.to_thread(queue.events, job, Cause.PUSHED, Cause.CHANGED)
    when = CommentTiming(pull.head, head_events, min(comment.written_at, job.created_at), timing.settled)
    why = await _first_refusal(comment, pull, when, client)
    causes = [] if why else [COMMANDS[command.name].cause for command in comment.commands]
    events = (
        PullEvent(cause=cause, repository=job.event.repository, head=pull.head, sender=sender)
        for cause in dict.fromkeys(filter(None, causes))
    )
    return Transition(job=job.at(Stage.TRIAGE, head=pull.head, superseded=why), command_events=tuple(events))


async def _acknowledge(job: Job, comment: CommandComment, client: Client) -> None:
    why = job.superseded
    with _best_effort(job):
        if why or any(COMMANDS[command.name].cause is None for command in comment.commands):
            words = f"Nothing was done, because {why}" if why else usage()
            await answer(client, job.pull, comment.id, f"@{job.event.sender}\n\n{words}")
        await react(client, comment.id, Reaction.REFUSED if why else Reaction.DONE)


async def _first_refusal(
    comment: CommandComment, pull: Pull, when: CommentTiming, client: Client
) -> str | None:
    for command in comment.commands:
        if why := why_command_refused(command, pull, when):
            return why
        if COMMANDS[command.name].cause is Cause.GPU and (why := await why_not_for_gpus(client, pull)):
            return f"{why}."
    return None


async def _refuse_non_writer(job: Job, comment: CommandComment, client: Client, queue: Queue) -> None:
    """Refuses with one fixed notice per pull request, so that a stranger cannot make the App post more."""
    events = (record.event for record in await asyncio.to_thread(queue.events, job, Cause.COMMENTED))
    theirs = [event.comment for event in events if event.sender == job.event.sender]
    if comment not in theirs[:MAX_NON_WRITER_REACTIONS]:
        return
    only_help = all(command.name == "help" for command in comment.commands)
    with _best_effort(job):
        await post_notice_once(
            client, job.pull, f"Only someone with write access can give commands.\n\n{usage()}"
        )
        await react(client, comment.id, Reaction.DONE if only_help else Reaction.REFUSED)


@contextmanager
def _best_effort(job: Job) -> Iterator[None]:
    """Drops a reply that GitHub keeps refusing, as in a locked conversation. The command still counts."""
    try:
        yield
    except Refused as refusal:
        if job.strikes < POST_RETRIES:
            raise
        log.warning("job %s was not acknowledged: %s", job.key, refusal)
