"""Admits to set-up the one browser in which the terminal's token was typed. The token is never in a URL."""

import secrets
import sys
import time

from aiohttp import web

from bot.service.operation.status_page import same_secret

_COOKIE = "ranksweep-setup"
_DOUBLE_CLICK_SECONDS = 10


class SetupAuth:
    def __init__(self) -> None:
        self._token, self._session = secrets.token_hex(16), secrets.token_hex(32)
        # The last token that was used, with the id of its form, and until when the two may come again.
        self._spent, self._spent_until = "", 0.0

    def announce(self) -> None:
        say("Set-up token, good for one use:", self._token)

    def is_signed_in(self, request: web.Request) -> bool:
        return same_secret(request.cookies.get(_COOKIE, ""), self._session)

    def redeem(self, typed: str, form_id: str, response: web.StreamResponse, secure: bool) -> bool:
        """Exchanges the token for a cookie, and announces a new one in case the operator changes browsers."""
        token, now = typed.strip().lower(), time.monotonic()
        if same_secret(token, self._token):
            self._spent, self._spent_until = f"{token} {form_id}", now + _DOUBLE_CLICK_SECONDS
            self._token, self._session = secrets.token_hex(16), secrets.token_hex(32)
            self.announce()
        # A double click sends the form twice, and the browser drops the first answer with its cookie.
        elif not (form_id and now < self._spent_until and same_secret(f"{token} {form_id}", self._spent)):
            return False
        # Lax, as it must come along when GitHub sends the browser back.
        response.set_cookie(_COOKIE, self._session, httponly=True, samesite="Lax", secure=secure)
        return True


def say(*words: str) -> None:
    """Prints to the terminal and not to the log, which may be shipped elsewhere."""
    print(*words, file=sys.stderr, flush=True)
