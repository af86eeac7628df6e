"""Runs one process of the service: the webhook server, a worker, or both."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
from aiohttp import web

from bot.github.client import App
from bot.model import UsageError
from bot.service.local import Reviewer, run_review
from bot.service.operation.logs import hide_token
from bot.service.operation.routes import add_operation
from bot.service.queue import Queue
from bot.service.settings import WebSettings, WorkerSettings
from bot.service.stage_runner import StageRunner
from bot.service.webhook import WEBHOOK_PATH, webhook_app
from bot.service.worker import Worker

log = logging.getLogger(__name__)


async def run_service(
    queue: Queue,
    webhook: WebSettings | None,
    worker: WorkerSettings | None,
    stopping: asyncio.Event,
    reviewer: Reviewer = run_review,
) -> None:
    async with AsyncExitStack() as stack:
        if webhook:
            site = webhook_app(queue, webhook.secret)
            add_operation(site, queue, webhook)
            port = await stack.enter_async_context(listening(site, webhook, shutdown_timeout=10))
            log.info("listening on http://%s:%d%s", webhook.host, port, WEBHOOK_PATH)
        if worker:
            session = await stack.enter_async_context(_session(worker.timing.api_timeout))
            where = f"in {worker.python or 'environments that it builds'}"
            log.info("reviewing as App %d, %s", worker.credentials.app_id, where)
            app = App(session, worker.credentials, worker.timing.write_gap)
            await Worker(StageRunner(queue, app, worker, reviewer, stopping)).run()
        await stopping.wait()


def _session(timeout: float) -> aiohttp.ClientSession:
    async def hide(_session: object, _context: object, request: aiohttp.TraceRequestStartParams) -> None:
        hide_token(request.headers.get("Authorization", "").rpartition(" ")[2])

    tracing = aiohttp.TraceConfig()
    tracing.on_request_start.append(hide)
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout), trace_configs=[tracing])


@asynccontextmanager
async def listening(site: web.Application, at: WebSettings, shutdown_timeout: float) -> AsyncIterator[int]:
    """Serves the site during the block, and yields its port."""
    # No access log: a URL may hold a secret, such as the code with which set-up fetches the App's key.
    runner = web.AppRunner(site, access_log=None, shutdown_timeout=shutdown_timeout)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, at.host, at.port).start()
        except OSError as error:
            raise UsageError(f"cannot listen on {at.host}:{at.port}: {error.strerror}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
