"""Bounds what the web process holds for senders that it has not verified.

A signature can be checked only once its body has arrived, so anyone can make the server hold bytes. Making
senders wait for room would let slow ones block GitHub. So the oldest connections are closed instead.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from aiohttp import web

from bot.model import UsageError
from bot.service.settings import WebSettings

MAX_CONNECTIONS = 512
# Room for GitHub's largest delivery.
MAX_HELD_BYTES = 32 * 1024 * 1024
# A connection that has sent less, as for a usual delivery, is never closed for its bytes.
_FAIR_SHARE = MAX_HELD_BYTES // MAX_CONNECTIONS
# Every connection may be read once before any handler runs, so reads are kept small.
_READ_BYTES = 16 * 1024
# Enterprise Server waits this long for an answer, and github.com a third as long.
READ_SECONDS = 30


class _Unverified:
    """The connections that count against the limits, oldest first, and the bytes that each has sent."""

    def __init__(self) -> None:
        self._sent: dict[asyncio.Transport, int] = {}
        self._total = 0
        self.buffer = bytearray(_READ_BYTES)

    def add(self, transport: asyncio.Transport) -> None:
        self._sent[transport] = 0
        if len(self._sent) > MAX_CONNECTIONS:
            self._close(next(iter(self._sent)))

    def count(self, transport: asyncio.Transport, size: int) -> None:
        if transport in self._sent:
            self._sent[transport] += size
            self._total += size
        while self._total > MAX_HELD_BYTES:
            self._close(next(each for each, sent in self._sent.items() if sent > _FAIR_SHARE))

    def remove(self, transport: asyncio.Transport) -> None:
        self._total -= self._sent.pop(transport, 0)

    def _close(self, transport: asyncio.Transport) -> None:
        self.remove(transport)
        transport.abort()


class _CountedConnection(asyncio.BufferedProtocol):
    """Counts a connection's bytes, headers included, and passes them on to aiohttp."""

    def __init__(self, http: asyncio.Protocol, unverified: _Unverified) -> None:
        self._http, self._unverified = http, unverified

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._http.connection_made(transport)
        self._unverified.add(self._transport)

    def get_buffer(self, sizehint: int) -> bytearray:
        return self._unverified.buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._http.data_received(bytes(self._unverified.buffer[:nbytes]))
        self._unverified.count(self._transport, nbytes)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.stop_counting()
        self._http.connection_lost(exc)

    def stop_counting(self) -> None:
        self._unverified.remove(self._transport)


def mark_verified(request: web.Request) -> None:
    """Keeps the request's connection from being closed to make room."""
    if request.transport and isinstance(connection := request.transport.get_protocol(), _CountedConnection):
        connection.stop_counting()


async def _close_afterwards(_: web.Request, response: web.StreamResponse) -> None:
    """Gives each request its own connection, so that the limits on a connection are those on a request."""
    response.force_close()
    response.headers["Connection"] = "close"


@asynccontextmanager
async def listening(site: web.Application, at: WebSettings, shutdown_timeout: float) -> AsyncIterator[int]:
    """Serves the site during the block, and yields its port."""
    site.on_response_prepare.append(_close_afterwards)
    runner = web.AppRunner(
        site,
        # A URL may hold a secret, such as the code with which set-up fetches the App's key.
        access_log=None,
        # A packed body would be unpacked as it arrives, before any handler could refuse it.
        auto_decompress=False,
        read_bufsize=_READ_BYTES,
        keepalive_timeout=READ_SECONDS,
        shutdown_timeout=shutdown_timeout,
    )
    await runner.setup()
    http, unverified = runner.server, _Unverified()
    assert http
    try:
        try:
            server = await asyncio.get_running_loop().create_server(
                lambda: _CountedConnection(http(), unverified), at.host, at.port, backlog=MAX_CONNECTIONS // 2
            )
        except OSError as error:
            raise UsageError(f"cannot listen on {at.host}:{at.port}: {error.strerror}") from None
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
    finally:
        await runner.cleanup()
