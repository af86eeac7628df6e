"""Receives GitHub's webhooks: verifies each, stores it, and answers."""

import asyncio
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.http import HttpProcessingError
from sqlalchemy.exc import SQLAlchemyError

from bot.github.events import AnyDelivery
from bot.github.webhooks import is_signed, parse_delivery
from bot.service.connections import READ_SECONDS, mark_verified
from bot.service.queue import Queue, ReceivedDelivery

WEBHOOK_PATH = "/webhook"
# GitHub sends nothing larger.
MAX_BODY_BYTES = 25 * 1024 * 1024
# With more than this waiting, the database is stuck and GitHub will have given up.
MAX_WAITING = 2000
# In a flood, wait this long for more deliveries to share a database commit.
GATHER_SECONDS = 0.02
_WRONG_SIGNATURE = "X-Hub-Signature-256 does not match the webhook secret\n"

log = logging.getLogger(__name__)


def webhook_app(queue: Queue, secret: str) -> web.Application:
    batcher = DeliveryBatcher(queue)

    async def receive(request: web.Request) -> web.Response:
        delivery_id, delivery = _parse(request, await _signed_body(request, secret))
        if delivery is None:
            return web.Response(status=202, text="nothing to do\n")
        try:
            await batcher.store((delivery_id, delivery))
        except (SQLAlchemyError, Overloaded) as error:
            log.error("delivery %s was not stored: %s", delivery_id, str(error).splitlines()[0])
            raise web.HTTPServiceUnavailable(text="not stored; redeliver it\n") from None
        return web.Response(status=202, text="stored\n")

    app = web.Application()
    app.router.add_post(WEBHOOK_PATH, receive)
    return app


async def _signed_body(request: web.Request, secret: str) -> bytes:
    """Reads and verifies the body. What the headers already rule out is refused unread."""
    signature = request.headers.get("X-Hub-Signature-256", "")
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise web.HTTPUnsupportedMediaType(text="GitHub does not compress deliveries\n")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
    if not re.fullmatch("sha256=[0-9a-f]{64}", signature):
        raise web.HTTPUnauthorized(text=_WRONG_SIGNATURE)
    # Not joined until verified: many buffers that grow side by side fragment the heap.
    chunks: list[bytes] = []
    try:
        await _read_into(chunks, request)
        if not is_signed(chunks, signature, secret):
            raise web.HTTPUnauthorized(text=_WRONG_SIGNATURE)
        mark_verified(request)
        return b"".join(chunks)
    finally:
        # A traceback would keep them until the next garbage collection.
        chunks.clear()


async def _read_into(chunks: list[bytes], request: web.Request) -> None:
    try:
        async with asyncio.timeout(READ_SECONDS):
            while not request.content.at_eof():
                chunks.append(await request.content.readany())
                if request.content.total_bytes > MAX_BODY_BYTES:
                    raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content.total_bytes)
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise web.HTTPRequestTimeout(text=f"the body did not arrive within {READ_SECONDS} s\n") from None


def _parse(request: web.Request, body: bytes) -> tuple[str, AnyDelivery | None]:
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
