"""`ranksweep serve` and `ranksweep worker`."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import TypeVar

from bot.model import UsageError
from bot.onboarding import credentials
from bot.onboarding.setup.wizard import offer_setup
from bot.service.database import open_database
from bot.service.operation.heartbeat import heartbeat
from bot.service.operation.logs import hide_settings, start_logging
from bot.service.queue import Queue
from bot.service.run import run_service
from bot.service.settings import (
    APP_ID,
    PRIVATE_KEY,
    WEBHOOK_SECRET,
    Environment,
    Timing,
    WebSettings,
    WorkerSettings,
    database_url,
    web_settings,
    worker_settings,
)

T = TypeVar("T")

log = logging.getLogger(__name__)


def serve(worker: bool, timing: Timing | None = None) -> int:
    return _run(webhook=True, worker=worker, timing=timing)


def work(wait: bool = False) -> int:
    return _run(webhook=False, worker=True, wait=wait)


def _run(webhook: bool, worker: bool, wait: bool = False, timing: Timing | None = None) -> int:
    start_logging(os.environ)
    env, stopped = credentials.with_stored(os.environ), False
    if credentials.has_no_app(env) and webhook:
        # A bad DATABASE_URL should show now, and not once the App is registered.
        open_database(database_url(env)).dispose()
        env, stopped = _until_signalled(partial(offer_setup, env, partial(_settings, webhook, worker)))
    elif credentials.has_no_app(env) and wait:
        env, stopped = _until_signalled(partial(_once_stored, env))
    if stopped:
        return 0
    settings = _settings(webhook, worker, env, timing)
    # Again, now that the stored credentials and the key file have been read.
    hide_settings({**env, PRIVATE_KEY: settings[1].credentials.private_key} if settings[1] else env)
    engine = open_database(database_url(env))
    # A database commit releases the GIL many times, and would wait 5 ms for the event loop at each.
    sys.setswitchinterval(0.0005)
    # A full collection over all that was imported would hold up the webhooks.
    gc.freeze()
    try:
        _until_signalled(partial(_operate, Queue(engine), *settings))
    finally:
        engine.dispose()
    return 0


async def _operate(
    queue: Queue, webhook: WebSettings | None, worker: WorkerSettings | None, stopping: asyncio.Event
) -> None:
    async with heartbeat(queue, worker) if worker else nullcontext():
        await run_service(queue, webhook, worker, stopping)


def _until_signalled(task: Callable[[asyncio.Event], Awaitable[T]]) -> tuple[T, bool]:
    """Runs a task that stops on SIGINT or SIGTERM. Returns its result, and whether a signal came."""

    async def run() -> tuple[T, bool]:
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        return await task(stopping), stopping.is_set()

    return asyncio.run(run())


def _settings(
    webhook: bool, worker: bool, env: Environment, timing: Timing | None = None
) -> tuple[WebSettings | None, WorkerSettings | None]:
    needed = (WEBHOOK_SECRET,) * webhook + (APP_ID, PRIVATE_KEY) * worker
    if names := credentials.missing(env, needed):
        raise UsageError(
            f"{credentials.not_set(names)}. To register an App, start `ranksweep serve` with no credentials."
        )
    return web_settings(env) if webhook else None, worker_settings(env, timing) if worker else None


async def _once_stored(env: Environment, stopping: asyncio.Event) -> Environment:
    log.info("waiting for the set-up page to write %s", credentials.credentials_file(env))
    while credentials.has_no_app(env) and not stopping.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), 0.5)
        env = credentials.with_stored(env)
    return env
