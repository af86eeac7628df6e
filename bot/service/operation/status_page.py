"""The status page: the queue, recent reviews, and a page for each."""

import asyncio
import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from sqlalchemy.exc import SQLAlchemyError

from bot.render.words import headline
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
from bot.service.operation.totals import ending_of
from bot.service.pages import Pages
from bot.service.queue import Queue

_COOKIE = "ranksweep-page"
_SESSION_SECONDS = 12 * 3600
T = TypeVar("T")

_PAGES = Pages("bot.service.operation")
_MAX_FORM_BYTES = 4096
_DOWN = "The database does not answer.\n"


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
        ]

    def _guarded(self, page: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            return await page(request) if self.access.is_signed_in(request) else _ask_for_token(wrong=False)

        return guarded

    async def _sign_in(self, request: web.Request) -> web.Response:
        try:
            typed = (await request.clone(client_max_size=_MAX_FORM_BYTES).post()).get("token")
        except (ValueError, LookupError):
            typed = None
        if not (isinstance(typed, str) and self.access.is_token(typed)):
            return _ask_for_token(wrong=True)
        # Relative, like every link, for a proxy that serves the page under a path.
        back = web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": request.rel_url.name})
        self.access.sign_in(back, secure=request.headers.get("Origin", "").startswith("https:"))
        return back

    async def _overview(self, _: web.Request) -> web.Response:
        if (stats := await self.reader.stats()) is None:
            raise web.HTTPServiceUnavailable(text=_DOWN)
        jobs = await _in_thread(partial(overview_jobs, self.queue.engine))
        return await self._render("overview.html", stats=stats, jobs=jobs)

    async def _review(self, request: web.Request) -> web.Response:
        job = int(request.match_info["job"])
        if not (entries := await _in_thread(partial(reviews_of_commit, self.queue.engine, job))):
            raise web.HTTPNotFound(text="No such review. Old ones are deleted.\n")
        return await self._render("review.html", entries=entries)

    async def _render(self, template: str, **values: object) -> web.Response:
        values |= {each.__name__: each for each in (age, clip, ending_of, headline, redacted, result_table)}
        values |= {"MAX_ITEMS": MAX_ITEMS, "github_url": self.github_url, "now": self.queue.clock()}
        return await asyncio.to_thread(
            lambda: _PAGES.render(template, status=200, form_action="'none'", **values)
        )


def _ask_for_token(wrong: bool) -> web.Response:
    response = _PAGES.render("token.html", status=HTTPStatus.UNAUTHORIZED, wrong=wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _in_thread(query: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(query)
    except SQLAlchemyError:
        raise web.HTTPServiceUnavailable(text=_DOWN) from None
