"""The status page: the queue, recent reviews, and a page for each."""

import asyncio
import hmac
import time
from dataclasses import dataclass, field
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler
from sqlalchemy.exc import SQLAlchemyError

from bot.service.operation.chart import training_plot
from bot.service.operation.logs import redacted
from bot.service.operation.metrics import StatsReader
from bot.service.operation.status_data import (
    MAX_ITEMS,
    age,
    clip,
    overview_jobs,
    result_table,
    reviews_of_commit,
)
from bot.service.operation.summary_html import summary_html
from bot.service.pages import Pages, message_page, path_to_root, see_other
from bot.service.queue import Queue

_COOKIE = "ranksweep-page"
_SESSION_SECONDS = 12 * 3600

PAGES = Pages("bot.service.operation")
_MAX_FORM_BYTES = 4096


def same_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


@dataclass(frozen=True)
class PageAuth:
    """Checks the page token or a signed cookie. It stores nothing, so every process accepts the cookie."""

    token: str = field(repr=False)

    def is_signed_in(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(given):
            return True
        cookie = request.cookies.get(_COOKIE, "")
        expiry = cookie.partition(".")[0]
        return same_secret(cookie, self._ticket(expiry)) and int(expiry) > time.time()

    def is_token(self, given: str) -> bool:
        return same_secret(given.strip(), self.token)

    def sign_in(self, response: web.StreamResponse, secure: bool) -> None:
        ticket = self._ticket(str(int(time.time()) + _SESSION_SECONDS))
        response.set_cookie(_COOKIE, ticket, httponly=True, samesite="Lax", secure=secure)

    def _ticket(self, expiry: str) -> str:
        key, message = (text.encode(errors="replace") for text in (self.token, expiry))
        return f"{expiry}.{hmac.digest(key, message, 'sha256').hex()}"


@dataclass(frozen=True)
class StatusPage:
    queue: Queue
    reader: StatsReader
    access: PageAuth
    github_url: str

    def routes(self) -> list[web.RouteDef]:
        pages = {"/status": self._overview, "/status/{job:[0-9]{1,18}}": self._review}
        return [
            *(web.get(path, self._guarded(page)) for path, page in pages.items()),
            *(web.post(path, self._sign_in) for path in pages),
            web.post("/status/sign-out", _sign_out),
        ]

    def _guarded(self, page: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            if not self.access.is_signed_in(request):
                return _ask_for_token(wrong="wrong" in request.query)
            try:
                return await page(request)
            except SQLAlchemyError:
                return _database_is_down(request)

        return guarded

    async def _sign_in(self, request: web.Request) -> web.Response:
        try:
            typed = (await request.clone(client_max_size=_MAX_FORM_BYTES).post()).get("token")
        except (ValueError, LookupError):
            typed = None
        if not (isinstance(typed, str) and self.access.is_token(typed)):
            return see_other(f"{request.rel_url.name}?wrong")
        back = see_other(request.rel_url.name)
        self.access.sign_in(back, secure=request.headers.get("Origin", "").startswith("https:"))
        return back

    async def _overview(self, request: web.Request) -> web.Response:
        if (stats := await self.reader.stats()) is None:
            return _database_is_down(request)
        jobs = await asyncio.to_thread(overview_jobs, self.queue.engine)
        return await self._render(request, "overview.html", stats=stats, jobs=jobs)

    async def _review(self, request: web.Request) -> web.Response:
        job = int(request.match_info["job"])
        if not (entries := await asyncio.to_thread(reviews_of_commit, self.queue.engine, job)):
            return message_page(request, HTTPStatus.NOT_FOUND, "No such review", "Old ones are deleted.")
        return await self._render(request, "review.html", entries=entries)

    async def _render(self, request: web.Request, template: str, **values: object) -> web.Response:
        values |= {
            each.__name__: each for each in (age, clip, redacted, result_table, summary_html, training_plot)
        }
        values |= {"MAX_ITEMS": MAX_ITEMS, "github_url": self.github_url, "now": self.queue.clock()}
        root = path_to_root(request)
        return await asyncio.to_thread(
            lambda: PAGES.render(template, status=200, form_action="'self'", root=root, **values)
        )


async def _sign_out(_: web.Request) -> web.Response:
    back = see_other("../status")
    back.del_cookie(_COOKIE)
    return back


def _ask_for_token(wrong: bool) -> web.Response:
    response = PAGES.render("token.html", status=HTTPStatus.UNAUTHORIZED, wrong=wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _database_is_down(request: web.Request) -> web.Response:
    text = "The database does not answer. The service's log says why."
    return message_page(request, HTTPStatus.SERVICE_UNAVAILABLE, "Status is not available", text)
