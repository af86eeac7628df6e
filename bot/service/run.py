"""One process of the service: the webhook, a worker, or both."""

import asyncio
import logging
from contextlib import AsyncExitStack

import aiohttp
from aiohttp import web

from bot.github.client import App
from bot.model import UsageError
from bot.service.local import Reviewer, run_review
from bot.service.operation.observed import ObservedWorker
from bot.service.operation.redaction import hide_token
from bot.service.operation.routes import add_operation
from bot.service.queue import Queue
from bot.service.settings import WebSettings, WorkerSettings
from bot.service.webhook import WEBHOOK_PATH, webhook_app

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
            # No access log: an address may hold anything, such as a token that was put there by mistake.
            runner = web.AppRunner(site, access_log=None, shutdown_timeout=10)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await _listen(runner, webhook)
        if worker:
            session = await stack.enter_async_context(_session(worker.timing.api_timeout))
            where = f"in {worker.python or 'environments that it builds'}"
            log.info("reviewing as App %d, %s", worker.credentials.app_id, where)
            app = App(session, worker.credentials, worker.timing.write_gap)
            await ObservedWorker(queue, app, worker, reviewer, stopping).run()
        await stopping.wait()


def _session(timeout: float) -> aiohttp.ClientSession:
    async def hide(_session: object, _context: object, request: aiohttp.TraceRequestStartParams) -> None:
        hide_token(request.headers.get("Authorization", "").rpartition(" ")[2])

    tracing = aiohttp.TraceConfig()
    tracing.on_request_start.append(hide)
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout), trace_configs=[tracing])


async def _listen(runner: web.AppRunner, settings: WebSettings) -> None:
    try:
        await web.TCPSite(runner, settings.host, settings.port).start()
    except OSError as error:
        raise UsageError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    log.info("listening on http://%s:%d%s", settings.host, runner.addresses[0][1], WEBHOOK_PATH)
