"""Workers note in the database that they are alive and whether their sandbox starts."""

import asyncio
import logging
import socket
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from enum import StrEnum

import sqlalchemy as sa

from bot.model import Frozen
from bot.sandbox.availability import why_unavailable
from bot.service.database import metadata
from bot.service.queue import Queue
from bot.service.settings import SANDBOX, WorkerSettings

_BEAT_SECONDS = 15
_BEATS_PER_TRIAL = 20
_ALIVE_SECONDS = 4 * _BEAT_SECONDS

log = logging.getLogger(__name__)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("sandbox", sa.Text, nullable=False),
    sa.Column("why", sa.Text, nullable=False),
    sa.Column("seen_at", sa.Double, nullable=False),
)


class Sandbox(StrEnum):
    """Worst first."""

    UNAVAILABLE = "unavailable"
    OFF = "off"
    OK = "ok"


class Presence(Frozen):
    host: str
    sandbox: Sandbox
    why: str


def living(db: sa.Connection, now: float) -> list[Presence]:
    rows = db.execute(sa.select(workers).where(workers.c.seen_at > now - _ALIVE_SECONDS).order_by("host"))
    return [Presence.model_validate(row._asdict()) for row in rows]


@asynccontextmanager
async def enrolled(queue: Queue, settings: WorkerSettings) -> AsyncIterator[None]:
    name = uuid.uuid4().hex
    beats = asyncio.create_task(_keep_present(name, queue, settings))
    try:
        yield
    finally:
        beats.cancel()
        await asyncio.wait([beats])
        await asyncio.to_thread(_record, name, queue, None)


async def _keep_present(name: str, queue: Queue, settings: WorkerSettings) -> None:
    known = None
    while True:
        if (found := await _try_sandbox(settings)) != known:
            log.log(logging.INFO if found.sandbox is Sandbox.OK else logging.WARNING, "%s", found.why)
        known = found
        for _ in range(_BEATS_PER_TRIAL):
            await asyncio.to_thread(_record, name, queue, known)
            await asyncio.sleep(_BEAT_SECONDS)


async def _try_sandbox(settings: WorkerSettings) -> Presence:
    if not settings.confined:
        state, why = Sandbox.OFF, f"{SANDBOX} is off: tests run as the service's user, and can read its key"
    elif cause := await why_unavailable(settings.sandbox):
        state, why = Sandbox.UNAVAILABLE, f"only the rules and `executor: actions` can run, as {cause}"
    else:
        state, why = Sandbox.OK, "tests run in the sandbox"
    return Presence(host=socket.gethostname(), sandbox=state, why=why)


def _record(name: str, queue: Queue, presence: Presence | None) -> None:
    now = queue.clock()
    # The worker's own loops report a database that is down.
    with suppress(sa.exc.SQLAlchemyError), queue.writing() as db:
        db.execute(
            workers.delete().where((workers.c.id == name) | (workers.c.seen_at < now - _ALIVE_SECONDS))
        )
        if presence:
            db.execute(workers.insert().values(id=name, seen_at=now, **presence.model_dump(mode="json")))
