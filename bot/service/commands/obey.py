"""A comment's job: check who wrote it, pass its commands on, and acknowledge it."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from bot.github.answers import Reaction, answer, give_notice, react
from bot.github.causes import NO_COMMIT, Cause, Event, Remark
from bot.github.client import Client, Refused
from bot.github.pulls import Pull, can_write, read_pull
from bot.service.commands.binding import Moment
from bot.service.commands.judging import objection
from bot.service.commands.table import COMMANDS, usage
from bot.service.history import History
from bot.service.job import Job, Move, Stage
from bot.service.lane.approval import why_not_for_gpus
from bot.service.publish import COMMENT_RETRIES
from bot.service.timing import Timing

# On one pull request. Each reaction counts against the installation's 500 creations an hour.
STRANGERS_REACTIONS = 3

log = logging.getLogger(__name__)


async def obey(job: Job, client: Client, history: History, timing: Timing) -> Move:
    """In two steps, so that a retry says what was decided and done, whatever has been pushed since."""
    assert job.event.remark
    if job.head == NO_COMMIT:
        return await _decide(job, job.event.remark, client, history, timing)
    await _acknowledge(job, job.event.remark, client)
    return Move(job=job.at(Stage.DONE))


async def _decide(job: Job, remark: Remark, client: Client, history: History, timing: Timing) -> Move:
    """Saves the head that the comment was judged by, and why it does not count, if so."""
    sender = job.event.sender
    if not sender or not await can_write(client, sender):
        await _turn_away(job, remark, client, history)
        return Move(job=job.at(Stage.DONE))
    pull = await read_pull(client, job.pull)
    sightings = await asyncio.to_thread(history.records, job, Cause.PUSHED, Cause.CHANGED)
    moment = Moment(pull.head, sightings, min(remark.written_at, job.created_at), timing.settled)
    why = await _objection(remark, pull, moment, client)
    causes = [] if why else [COMMANDS[order.name].cause for order in remark.orders]
    events = (
        Event(cause=cause, repository=job.event.repository, head=pull.head, sender=sender)
        for cause in dict.fromkeys(filter(None, causes))
    )
    return Move(job=job.at(Stage.TRIAGE, head=pull.head, superseded=why), commanded=tuple(events))


async def _acknowledge(job: Job, remark: Remark, client: Client) -> None:
    why = job.superseded
    with _if_possible(job):
        if why or any(COMMANDS[order.name].cause is None for order in remark.orders):
            words = f"Nothing was done, because {why}" if why else usage()
            await answer(client, job.pull, remark.id, f"@{job.event.sender}\n\n{words}")
        await react(client, remark.id, Reaction.REFUSED if why else Reaction.DONE)


async def _objection(remark: Remark, pull: Pull, moment: Moment, client: Client) -> str | None:
    for order in remark.orders:
        if why := objection(order, pull, moment):
            return why
        if COMMANDS[order.name].cause is Cause.GPU and (why := await why_not_for_gpus(client, pull)):
            return f"{why}."
    return None


async def _turn_away(job: Job, remark: Remark, client: Client, history: History) -> None:
    """The words are the same for everyone and come once, so a stranger cannot make the App talk."""
    events = (record.event for record in await asyncio.to_thread(history.records, job, Cause.COMMENTED))
    theirs = [event.remark for event in events if event.sender == job.event.sender]
    if remark not in theirs[:STRANGERS_REACTIONS]:
        return
    only_help = all(order.name == "help" for order in remark.orders)
    with _if_possible(job):
        await give_notice(client, job.pull, f"Only someone with write access can give commands.\n\n{usage()}")
        await react(client, remark.id, Reaction.DONE if only_help else Reaction.REFUSED)


@contextmanager
def _if_possible(job: Job) -> Iterator[None]:
    """A locked conversation takes no reaction, and the command holds all the same."""
    try:
        yield
    except Refused as refusal:
        if job.strikes < COMMENT_RETRIES:
            raise
        log.warning("job %s was not acknowledged: %s", job.key, refusal)
