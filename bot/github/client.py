"""Calls to GitHub as the App: tokens, pacing, and which failures are worth another try.

Nothing here repeats a call that may have gone through. GitHub's create calls have no idempotency key, so
the whole step runs again, and looks before it posts.
"""

import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from http import HTTPStatus
from typing import TypeVar, cast

import aiohttp
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from gidgethub.apps import get_jwt
from pydantic import BaseModel

from bot.github.events import Repository
from bot.github.transport import RateLimiter, Refused, Transport
from bot.model import Frozen

T = TypeVar("T", bound=BaseModel)

# A token must outlast the longest `git fetch` that it is handed to.
TOKEN_MARGIN = 15 * 60
_INSTALLATIONS, _REPOSITORIES = "/app/installations?per_page=100", "/installation/repositories?per_page=100"


@dataclass(frozen=True)
class Credentials:
    app_id: int
    private_key: str = field(repr=False)
    api_url: str
    web_url: str


@cache
def signing_key(pem: str) -> str:
    """Parses an RSA key once, which takes 50 ms. Raises ValueError if the text is not one.

    The result is typed as text because gidgethub and PyGithub ask for that. Both only hand it to PyJWT.
    """
    with suppress(TypeError, UnsupportedAlgorithm):
        if isinstance(key := load_pem_private_key(pem.encode(), password=None), RSAPrivateKey):
            return cast(str, key)
    raise ValueError("not an RSA private key")


class _InstallationToken(Frozen):
    token: str
    expires_at: datetime


class _AppInfo(Frozen):
    slug: str


class Installation(Frozen):
    id: int
    permissions: dict[str, str]
    suspended_at: datetime | None = None


class _InstalledRepository(Frozen):
    id: int
    full_name: str
    archived: bool = False


class _GraphqlError(Frozen):
    message: str


class _GraphqlReply(Frozen):
    data: object = None
    errors: tuple[_GraphqlError, ...] = ()


class App:
    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials, write_gap: float) -> None:
        self.credentials = credentials
        self.session, self.write_gap = session, write_gap
        self._transport = Transport(session, "ranksweep", base_url=credentials.api_url)
        self._app_limiter = RateLimiter()
        self._limiters: defaultdict[int, RateLimiter] = defaultdict(RateLimiter)
        self._tokens: dict[int, _InstallationToken] = {}

    def jwt(self) -> str:
        key = signing_key(self.credentials.private_key)
        return get_jwt(app_id=str(self.credentials.app_id), private_key=key)

    async def login(self) -> str:
        """The App's user name. Not cached, as it changes when the App is renamed."""
        async with self._app_limiter.call():
            reply = await self._transport.getitem("/app", jwt=self.jwt())
        return f"{_AppInfo.model_validate(reply).slug}[bot]"

    async def listing(self, path: str) -> AsyncGenerator[object, None]:
        """Lists items page by page, authenticated as the App and not as an installation."""
        async with self._app_limiter.call():
            async for item in self._transport.getiter(path, jwt=self.jwt()):
                yield item

    async def post(self, path: str) -> None:
        async with self._app_limiter.call(self.write_gap):
            await self._transport.post(path, data=b"", jwt=self.jwt())

    async def installations(self) -> list[Installation]:
        return [Installation.model_validate(each) async for each in self.listing(_INSTALLATIONS)]

    async def repositories(self, installation: int) -> list[Repository]:
        """The installation's repositories, less the archived ones."""
        token = await self.reading_token(installation, "metadata")
        async with self._limiters[installation].call():
            items = self._transport.getiter(_REPOSITORIES, oauth_token=token, iterable_key="repositories")
            found = [_InstalledRepository.model_validate(each) async for each in items]
        active = (each for each in found if not each.archived)
        return [Repository(id=each.id, name=each.full_name, installation=installation) for each in active]

    async def reading_token(self, installation: int, permission: str, repository: str | None = None) -> str:
        """A token that can only read this, in one repository (named without its owner) or in all."""
        where = {"repositories": [repository]} if repository else {}
        async with self._limiters[installation].call():
            return (await self.new_token(installation, {"permissions": {permission: "read"}, **where})).token

    async def new_token(self, installation: int, scope: Mapping[str, object]) -> _InstallationToken:
        path = f"/app/installations/{installation}/access_tokens"
        return _InstallationToken.model_validate(await self._transport.post(path, data=scope, jwt=self.jwt()))

    def on(self, repository: Repository) -> "Client":
        limiter = self._limiters[repository.installation]
        return Client(self, repository, self._transport, limiter, self._tokens)


@dataclass(frozen=True)
class Client:
    """The App in one repository. Paths are relative to `/repos/OWNER/NAME/`."""

    app: App
    repository: Repository
    _transport: Transport
    _limiter: RateLimiter
    # By repository id.
    _tokens: dict[int, _InstallationToken]

    @property
    def web_url(self) -> str:
        return f"{self.app.credentials.web_url}/{self.repository.name}"

    def run_url(self, run: int | None) -> str | None:
        return f"{self.web_url}/actions/runs/{run}" if run else None

    async def get(self, path: str, model: type[T]) -> T:
        async with self._call() as token:
            return model.model_validate(await self._transport.getitem(self._url(path), oauth_token=token))

    async def pages(self, path: str, model: type[T], key: str | None = None) -> list[T]:
        """Every item of a list. `key` is the field that holds them, if GitHub wraps the list."""
        async with self._call() as token:
            items = self._transport.getiter(self._url(path), oauth_token=token, iterable_key=key)
            return [model.model_validate(item) async for item in items]

    async def download(self, path: str, max_bytes: int) -> bytes | None:
        """Downloads a file. None if it is larger than `max_bytes`."""
        async with self._call() as token:
            address = await self._transport.redirect(self._url(path), token)
        return await self._transport.read_at_most(address, max_bytes)

    async def post(
        self,
        path: str,
        body: Mapping[str, object] | None = None,
        before: Callable[[], Awaitable[None]] | None = None,
    ) -> object:
        """Sends a POST. `before` is awaited after all waiting, just before the request goes out."""
        async with self._call(writing=True) as token:
            if before:
                await before()
            return await self._transport.post(self._url(path), data=body or b"", oauth_token=token)

    async def patch(self, path: str, body: Mapping[str, object]) -> object:
        async with self._call(writing=True) as token:
            return await self._transport.patch(self._url(path), data=body, oauth_token=token)

    async def delete(self, path: str) -> None:
        async with self._call(writing=True) as token:
            await self._transport.delete(self._url(path), oauth_token=token)

    async def graphql(self, query: str, variables: Mapping[str, object]) -> object:
        # Enterprise Server has it beside /api/v3, not under it.
        url = f"{self.app.credentials.api_url.removesuffix('/v3')}/graphql"
        async with self._call(writing=query.startswith("mutation")) as token:
            body = {"query": query, "variables": variables}
            reply = await self._transport.post(url, data=body, oauth_token=token)
        answer = _GraphqlReply.model_validate(reply)
        if answer.errors:
            raise Refused(HTTPStatus.OK, answer.errors[0].message)
        return answer.data

    async def git_token(self) -> str:
        async with self._call() as token:
            return token

    def _url(self, path: str) -> str:
        return f"/repos/{self.repository.name}/{path}".removesuffix("/")

    async def _token(self) -> str:
        cached = self._tokens.get(self.repository.id)
        if cached is None or cached.expires_at.timestamp() - time.time() < TOKEN_MARGIN:
            cached = await self.app.new_token(
                self.repository.installation, {"repository_ids": [self.repository.id]}
            )
            self._tokens[self.repository.id] = cached
        return cached.token

    @asynccontextmanager
    async def _call(self, writing: bool = False) -> AsyncIterator[str]:
        """Waits for the installation's turn, and yields a token for one call."""
        try:
            async with self._limiter.call(self.app.write_gap if writing else None):
                yield await self._token()
        except Refused as refusal:
            if refusal.status == HTTPStatus.UNAUTHORIZED:
                self._tokens.pop(self.repository.id, None)
            raise
