"""Adds /healthz, /metrics and the pages to the webhook's server, and counts and logs deliveries."""

import logging
import time
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest

from bot.service.operation.logs import log_fields
from bot.service.operation.metrics import StatsCollector, StatsReader
from bot.service.operation.status_page import PAGES, PageAuth, StatusPage
from bot.service.pages import explaining_wrong_addresses, see_other
from bot.service.queue import Queue
from bot.service.settings import WebSettings
from bot.service.webhook import WEBHOOK_PATH

HEALTH_PATH = "/healthz"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
# Histogram buckets, up to the ten seconds that GitHub waits for an answer.
_ANSWER_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 10)

log = logging.getLogger(__name__)


def add_operation(app: web.Application, queue: Queue, settings: WebSettings) -> None:
    reader, own = StatsReader(queue), CollectorRegistry()
    ProcessCollector(registry=own)

    async def health(_: web.Request) -> web.Response:
        """Only the database decides the status: restarting this process would not fix a worker."""
        if (stats := await reader.stats()) is None or not stats.is_writable:
            state = "unwritable" if stats else "down"
            return web.json_response({"database": state}, status=HTTPStatus.SERVICE_UNAVAILABLE)
        return web.json_response({"database": "ok", "workers": len(stats.workers), "sandbox": stats.sandbox})

    async def metrics(_: web.Request) -> web.Response:
        text = generate_latest(StatsCollector(await reader.stats())) + generate_latest(own)
        return web.Response(body=text, headers={"Content-Type": _PROMETHEUS_TEXT})

    async def home(_: web.Request) -> web.Response:
        return PAGES.render("home.html", has_status=bool(settings.page_token))

    async def registered(request: web.Request) -> web.Response:
        """Takes the place of set-up's last page, which the operator may still reload or go back to."""
        if request.method == "POST":
            return see_other("setup")
        return PAGES.render("registered.html", app_url=settings.app_url)

    app.middlewares.extend([_delivery_metrics(own, queue), explaining_wrong_addresses])
    app.add_routes([web.get(HEALTH_PATH, health), web.get("/metrics", metrics), web.get("/", home)])
    app.add_routes([web.get("/setup", registered), web.post("/setup", registered)])
    if settings.page_token:
        app.add_routes(StatusPage(queue, reader, PageAuth(settings.page_token), settings.github_url).routes())


def _delivery_metrics(registry: CollectorRegistry, queue: Queue) -> Middleware:
    deliveries = Counter("ranksweep_deliveries", "Answers to webhooks", ["status"], registry=registry)
    durations = Histogram(
        "ranksweep_delivery_seconds", "To answer a webhook", buckets=_ANSWER_BOUNDS, registry=registry
    )
    for status in (202, 400, 401, 408, 413, 415, 503):
        deliveries.labels(status)

    @web.middleware
    async def account(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path != WEBHOOK_PATH:
            return await handler(request)
        start, status = time.monotonic(), 500
        delivery, event = (request.headers.get(f"X-GitHub-{name}", "") for name in ("Delivery", "Event"))
        with log_fields(delivery=delivery[:100], event=event[:100]):
            try:
                response = await handler(request)
                status = response.status
                return response
            except web.HTTPException as refusal:
                status = refusal.status
                raise
            finally:
                deliveries.labels(status).inc()
                durations.observe(time.monotonic() - start)
                usual = logging.DEBUG if queue.is_flooded else logging.INFO
                with log_fields(status=status):
                    log.log(usual if status < 400 else logging.WARNING, "delivery answered")

    return account
