"""HTTP requests to GitHub, the ways in which they fail, and its rate limits."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus

import aiohttp
import gidgethub
import gidgethub.aiohttp
from gidgethub import sansio
from yarl import URL

API_VERSION = "2022-11-28"
SECONDARY_LIMIT_WAIT = 60


class GitHubUnavailable(Exception):
    """GitHub did not answer. The call may have taken effect. Try again after at least `wait` seconds."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class RateLimited(GitHubUnavailable):
    """GitHub's rate limit was hit. The call did not take effect."""


class Refused(Exception):
    """GitHub understood the call and refused it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"GitHub answered {status}: {message}")
        self.status = status


class ignore_refusal:
    """Like `contextlib.suppress`, for a refusal with one of these statuses."""

    def __init__(self, *statuses: int) -> None:
        self._statuses = statuses

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, Refused) and error.status in self._statuses


ignore_not_found = ignore_refusal(HTTPStatus.NOT_FOUND)


class Transport(gidgethub.aiohttp.GitHubAPI):
    async def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> tuple[int, Mapping[str, str], bytes]:
        headers = {**headers, "x-github-api-version": API_VERSION}
        try:
            status, reply_headers, reply = await super()._request(method, url, headers, body)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise GitHubUnavailable(f"no answer from GitHub: {str(error) or 'timed out'}") from None
        # Check before gidgethub decodes the body, which may be a proxy's error page.
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise GitHubUnavailable(f"GitHub answered {status}")
        return status, reply_headers, reply

    async def redirect(self, path: str, token: str) -> str:
        """The URL that a GET redirects to. gidgethub would follow it, and decode the download as text."""
        headers = sansio.create_headers(self.requester, oauth_token=token)
        headers["x-github-api-version"] = API_VERSION
        url = sansio.format_url(path, {}, base_url=self.base_url)
        async with self._getting(url, headers) as reply:
            if reply.status == HTTPStatus.FOUND:
                return reply.headers["location"]
            sansio.decipher_response(reply.status, reply.headers, await reply.read())
            raise Refused(reply.status, "no redirect to the download")

    async def read_at_most(self, signed_url: str, max_bytes: int) -> bytes | None:
        """Downloads a signed URL, or gives None past the limit. No token is sent, as it is not GitHub's."""
        content = bytearray()
        async with self._getting(URL(signed_url, encoded=True), {}) as reply:
            if reply.status != HTTPStatus.OK:
                raise Refused(reply.status, "the download failed")
            async for chunk in reply.content.iter_any():
                content += chunk
                if len(content) > max_bytes:
                    return None
        return bytes(content)

    @asynccontextmanager
    async def _getting(
        self, url: str | URL, headers: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.get(url, headers=headers, allow_redirects=False) as reply:
                if reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise GitHubUnavailable(f"GitHub answered {reply.status}")
                yield reply
        except (aiohttp.ClientError, TimeoutError) as error:
            # Not its message, which may quote a signed address.
            raise GitHubUnavailable(f"no answer from GitHub: {type(error).__name__}") from None


def rate_limit_wait(status: int, headers: Mapping[str, str], message: str, now: float) -> float | None:
    """Seconds that a reply asks us to wait. None if it is not about a rate limit."""
    if status not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    if (after := headers.get("retry-after", "")).isdecimal():
        return float(after)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - now, 1)
    if status == HTTPStatus.TOO_MANY_REQUESTS or "rate limit" in message.lower():
        return SECONDARY_LIMIT_WAIT
    return None


class RateLimiter:
    """Paces the calls of one installation, or of the App itself."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._limited_until = self._next_write = 0.0

    @asynccontextmanager
    async def call(self, write_gap: float | None = None) -> AsyncIterator[None]:
        """Waits for the turn to make one call. GitHub asks for serial calls, and a pause between writes."""
        async with self._lock:
            if (left := self._limited_until - time.time()) > 0:
                raise RateLimited("waiting for GitHub's rate limit", left)
            if write_gap is not None:
                await asyncio.sleep(self._next_write - time.monotonic())
                self._next_write = time.monotonic() + write_gap
            try:
                yield
            except gidgethub.HTTPException as error:
                wait = rate_limit_wait(error.status_code, error.headers, str(error), time.time())
                if wait is None:
                    raise Refused(int(error.status_code), str(error)) from None
                self._limited_until = time.time() + wait
                raise RateLimited("GitHub's rate limit was reached", wait) from None
