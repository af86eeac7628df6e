"""Runs one process of the service: the webhook server, a worker, or both."""

import asyncio
import logging
from contextlib import AsyncExitStack

import aiohttp

from bot.github.client import App
from bot.service.connections import listening
from bot.service.http_client import client_session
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
            session = await stack.enter_async_context(_session(worker))
            where = f"in {worker.python or 'environments that it builds'}"
            log.info("reviewing as App %d, %s", worker.credentials.app_id, where)
            app = App(session, worker.credentials, worker.timing.write_gap)
            await Worker(StageRunner(queue, app, worker, reviewer, stopping)).run()
        await stopping.wait()


def _session(worker: WorkerSettings) -> aiohttp.ClientSession:
    async def hide(_session: object, _context: object, request: aiohttp.TraceRequestStartParams) -> None:
        hide_token(request.headers.get("Authorization", "").rpartition(" ")[2])

    tracing = aiohttp.TraceConfig()
    tracing.on_request_start.append(hide)
    return client_session(worker.sandbox.network, worker.timing.api_timeout, [tracing])
