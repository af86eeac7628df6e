"""`ranksweep serve` and `ranksweep worker`."""

import asyncio
import logging
import os
import signal

from bot.service.database import open_database
from bot.service.queue import Queue
from bot.service.run import run_service
from bot.service.settings import WebSettings, WorkerSettings, database_url, web_settings, worker_settings


def serve(worker: bool) -> int:
    return _run(web_settings(os.environ), worker_settings(os.environ) if worker else None)


def work() -> int:
    return _run(None, worker_settings(os.environ))


def _run(webhook: WebSettings | None, worker: WorkerSettings | None) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic").setLevel(logging.WARNING)
    engine = open_database(database_url(os.environ))
    try:
        asyncio.run(_until_signalled(Queue(engine), webhook, worker))
    finally:
        engine.dispose()
    return 0


async def _until_signalled(queue: Queue, webhook: WebSettings | None, worker: WorkerSettings | None) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    await run_service(queue, webhook, worker, stopping)
