"""A process of the service, with short waits."""

import asyncio
import logging

from bot.github import redelivery
from bot.service.database import open_database
from bot.service.queue import Queue
from bot.service.run import run_service
from bot.service.settings import Timing, database_url, web_settings, worker_settings

TIMING = Timing(
    poll=0.1, lease=3, heartbeat=0.3, first_retry=0.1, longest_retry=1, write_gap=0, api_timeout=2, catch_up=3
)


def serve(role, env, log, reviewer):
    logging.basicConfig(filename=log, level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    # Shortened like the interval. Otherwise each round would list thousands of deliveries again.
    redelivery.OVERLAP_SECONDS = 5 * TIMING.catch_up
    webhook = web_settings(env) if role == "webhook" else None
    worker = None if webhook else worker_settings(env, TIMING)
    asyncio.run(
        run_service(Queue(open_database(database_url(env))), webhook, worker, asyncio.Event(), reviewer)
    )
