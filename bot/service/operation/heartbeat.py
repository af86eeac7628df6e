"""Records in the database that a worker is alive, and whether its sandbox starts."""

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
from bot.service.database import workers
from bot.service.queue import Queue
from bot.service.settings import NO_GIT, SANDBOX, WorkerSettings

_BEAT_SECONDS = 15
_BEATS_PER_TRIAL = 20
_ALIVE_SECONDS = 4 * _BEAT_SECONDS

log = logging.getLogger(__name__)


class SandboxState(StrEnum):
    """Worst first."""

    UNAVAILABLE = "unavailable"
    OFF = "off"
    OK = "ok"


class WorkerState(Frozen):
    host: str
    sandbox: SandboxState
    why: str


def living_workers(db: sa.Connection, now: float) -> list[WorkerState]:
    rows = db.execute(sa.select(workers).where(workers.c.seen_at > now - _ALIVE_SECONDS).order_by("host"))
    return [WorkerState.model_validate(row._asdict()) for row in rows]


@asynccontextmanager
async def heartbeat(queue: Queue, settings: WorkerSettings) -> AsyncIterator[None]:
    name = uuid.uuid4().hex
    beats = asyncio.create_task(_send_heartbeats(name, queue, settings))
    try:
        yield
    finally:
        beats.cancel()
        await asyncio.wait([beats])
        await asyncio.to_thread(_record, name, queue, None)


async def _send_heartbeats(name: str, queue: Queue, settings: WorkerSettings) -> None:
    known = None
    while True:
        if (found := await _try_sandbox(settings)) != known:
            log.log(logging.INFO if found.sandbox is SandboxState.OK else logging.WARNING, "%s", found.why)
        known = found
        for _ in range(_BEATS_PER_TRIAL):
            await asyncio.to_thread(_record, name, queue, known)
            await asyncio.sleep(_BEAT_SECONDS)


async def _try_sandbox(settings: WorkerSettings) -> WorkerState:
    if not settings.has_git:
        state, why = SandboxState.UNAVAILABLE, f"only `executor: actions` can run, as {NO_GIT}"
    elif not settings.sandboxed:
        state = SandboxState.OFF
        why = f"{SANDBOX} is off: tests run as the service's user, and can read its key"
    elif cause := await why_unavailable(settings.sandbox):
        state, why = SandboxState.UNAVAILABLE, f"only the rules and `executor: actions` can run, as {cause}"
    else:
        state, why = SandboxState.OK, "tests run in the sandbox"
    return WorkerState(host=socket.gethostname(), sandbox=state, why=why)


def _record(name: str, queue: Queue, worker: WorkerState | None) -> None:
    now = queue.clock()
    # The worker's own loops report a database that is down.
    with suppress(sa.exc.SQLAlchemyError), queue.writing() as db:
        db.execute(
            workers.delete().where((workers.c.id == name) | (workers.c.seen_at < now - _ALIVE_SECONDS))
        )
        if worker:
            db.execute(workers.insert().values(id=name, seen_at=now, **worker.model_dump(mode="json")))
