"""Receives GitHub's webhooks: verifies each, stores it, and answers."""

import asyncio
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from aiohttp import web
from sqlalchemy.exc import SQLAlchemyError

from bot.github.events import Delivery, RunUpdate
from bot.github.webhooks import is_signed, parse_delivery
from bot.service.queue import Queue, ReceivedDelivery

WEBHOOK_PATH = "/webhook"
# GitHub sends nothing larger.
MAX_BODY_BYTES = 25 * 1024 * 1024
# Anyone can send a body, and it must be read whole to check its signature. Large ones take turns.
LARGE_BODY_BYTES = 256 * 1024
LARGE_BODIES_AT_ONCE = 2
# Enterprise Server waits this long for an answer, and github.com a third as long.
READ_SECONDS = 30
# With more than this waiting, the database is stuck and GitHub will have given up.
MAX_WAITING = 2000
# In a flood, wait this long for more deliveries to share a database commit.
GATHER_SECONDS = 0.02

log = logging.getLogger(__name__)


def webhook_app(queue: Queue, secret: str) -> web.Application:
    batcher, large = DeliveryBatcher(queue), asyncio.Semaphore(LARGE_BODIES_AT_ONCE)

    async def receive(request: web.Request) -> web.Response:
        size = request.content_length
        if size and size > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, size)
        try:
            async with (
                asyncio.timeout(READ_SECONDS),
                nullcontext() if size and size <= LARGE_BODY_BYTES else large,
            ):
                delivery_id, delivery = await _read(request, secret)
        except TimeoutError:
            raise web.HTTPRequestTimeout(text=f"the body took more than {READ_SECONDS} s\n") from None
        if delivery is None:
            return web.Response(status=202, text="nothing to do\n")
        try:
            await batcher.store((delivery_id, delivery))
        except (SQLAlchemyError, Overloaded) as error:
            log.error("delivery %s was not stored: %s", delivery_id, str(error).splitlines()[0])
            raise web.HTTPServiceUnavailable(text="not stored; redeliver it\n") from None
        return web.Response(status=202, text="stored\n")

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_post(WEBHOOK_PATH, receive)
    return app


async def _read(request: web.Request, secret: str) -> tuple[str, Delivery | RunUpdate | None]:
    body = await request.read()
    if not is_signed(body, request.headers.get("X-Hub-Signature-256", ""), secret):
        raise web.HTTPUnauthorized(text="X-Hub-Signature-256 does not match the webhook secret\n")
    name, delivery_id = _header(request, "X-GitHub-Event"), _header(request, "X-GitHub-Delivery")
    try:
        return delivery_id, parse_delivery(name, _payload(request.content_type, body))
    except (ValueError, KeyError, RecursionError):
        raise web.HTTPBadRequest(text=f"not a {name} event for a GitHub App\n") from None


def _header(request: web.Request, name: str) -> str:
    value = request.headers.get(name, "")
    if not re.fullmatch(r"[\w-]{1,100}", value, re.ASCII):
        raise web.HTTPBadRequest(text=f"{name} is missing or malformed\n")
    return value


def _payload(content_type: str, body: bytes) -> object:
    if content_type == "application/x-www-form-urlencoded":
        return json.loads(parse_qs(body.decode())["payload"][0])
    return json.loads(body)


class Overloaded(Exception):
    """Too many deliveries wait for the database."""


@dataclass
class _Batch:
    deliveries: list[ReceivedDelivery] = field(default_factory=list)
    commit: asyncio.Task[None] | None = None


class DeliveryBatcher:
    """Stores the deliveries that arrive during one database commit together in the next."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._open, self._committing = queue, _Batch(), asyncio.Lock()
        # Its own thread, as a worker's long deletions can fill the default pool.
        self._thread = ThreadPoolExecutor(1)

    async def store(self, delivery: ReceivedDelivery) -> None:
        """Returns once the delivery is committed."""
        batch = self._open
        if len(batch.deliveries) >= MAX_WAITING:
            raise Overloaded(f"{MAX_WAITING} deliveries wait for the database")
        batch.deliveries.append(delivery)
        batch.commit = batch.commit or asyncio.create_task(self._commit(batch))
        await asyncio.shield(batch.commit)

    async def _commit(self, batch: _Batch) -> None:
        # Outside the lock, so that a slow commit and this wait do not add up.
        if self._queue.is_flooded:
            await asyncio.sleep(GATHER_SECONDS)
        async with self._committing:
            self._open = _Batch()
            await asyncio.wrap_future(self._thread.submit(self._queue.add, *batch.deliveries))
