"""Lets one worker at a time do a piece of periodic work."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bot.github.transport import GitHubUnavailable, Refused
from bot.service.database import insert, periodic_tasks
from bot.service.queue import Queue

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PeriodicTask:
    name: str
    interval: float
    # From the mark that the last whole round left, or 0, to the next.
    do: Callable[[float], Awaitable[float]]


async def do_if_due(task: PeriodicTask, queue: Queue) -> None:
    """A round ends before the next is due, so no two overlap, and a worker that dies holds nothing."""
    mark = await asyncio.to_thread(_take, task, queue)
    if mark is None:
        return
    try:
        async with asyncio.timeout(task.interval):
            changes = {"mark": await task.do(mark)}
    except (GitHubUnavailable, Refused, TimeoutError) as error:
        log.warning("%s is put off: %s", task.name, str(error) or "the round's time is up")
        if not (isinstance(error, GitHubUnavailable) and error.wait):
            return
        changes = {"due_at": queue.clock() + max(error.wait, task.interval)}
    await asyncio.to_thread(_save, task, queue, changes)


def _take(task: PeriodicTask, queue: Queue) -> float | None:
    now = queue.clock()
    first = insert(queue.engine, periodic_tasks).values(name=task.name, due_at=now + task.interval, mark=0)
    take = first.on_conflict_do_update(
        index_elements=["name"], set_={"due_at": now + task.interval}, where=periodic_tasks.c.due_at <= now
    )
    with queue.writing() as db:
        mark: float | None = db.scalar(take.returning(periodic_tasks.c.mark))
        return mark


def _save(task: PeriodicTask, queue: Queue, changes: dict[str, float]) -> None:
    with queue.writing() as db:
        db.execute(periodic_tasks.update().where(periodic_tasks.c.name == task.name).values(changes))
