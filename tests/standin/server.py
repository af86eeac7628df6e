"""The stand-in's HTTP server. It runs in a thread, so scripts and tests drive it with plain calls."""

import asyncio
import itertools
import threading
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aiohttp import web

# They add routes.
from tests.standin import actions, administration, contents, deliveries, issues, lfs, reviews, site  # noqa: F401
from tests.standin.api import OPERATIONS, PAGES, Call, Listing, Refusal
from tests.standin.auth import ANYONE, Auth
from tests.standin.git_http import serve_git, token_of
from tests.standin.repository import Repository
from tests.standin.shapes import APP_ID

# The path that GitHub Enterprise Server uses, which shows up a client that mixes the two roots.
API_ROOT = "/api/v3"


@dataclass
class Fault:
    """How to spoil calls. With `applied`, the call takes effect and only its reply is lost."""

    # None drops the connection.
    status: int | None = 502
    message: str = "Something went wrong"
    errors: tuple = ()
    headers: dict = field(default_factory=dict)
    applied: bool = False
    skip: int = 0
    times: float = 1
    # Seconds before the reply, for a client to give up in.
    delay: float = 0


class StandIn:
    """With a description, all traffic is held to it, and `violations` lists what fell short."""

    def __init__(self, folder, description=None, tls=None):
        """`tls` is a server's SSL context."""
        self.folder, self.description = Path(folder).absolute(), description
        self.auth, self.webhooks = Auth(), deliveries.LoggedWebhooks(self._inspect_webhook)
        self.next_id = itertools.count(2**32).__next__
        self.repositories, self.calls, self.violations, self._faults = {}, [], [], {}
        self._parts, self._tls = {}, tls
        # Whether a comment says which App wrote it, which GitHub does not promise.
        self.names_apps = True
        # From an operation's name to a fault or None, for calls that `spoil` leaves alone.
        self.random_fault = lambda operation: None

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def environment(self):
        """The settings that point the service here."""
        return {
            "RANKSWEEP_APP_ID": str(APP_ID),
            "RANKSWEEP_PRIVATE_KEY": self.auth.private_key,
            "RANKSWEEP_WEBHOOK_SECRET": self.webhooks.secret,
            "RANKSWEEP_API_URL": self.url + API_ROOT,
            "RANKSWEEP_GITHUB_URL": self.url,
            "RANKSWEEP_HOST": "127.0.0.1",
            "PORT": "0",
            "DATABASE_URL": f"sqlite:///{self.folder / 'ranksweep.db'}",
        }

    def add_repository(self, name, clone, base="HEAD"):
        """Its branch `main` starts at the revision `base` of the local clone."""
        self.repositories[name] = Repository(self, name, clone, base)
        return self.repositories[name]

    def part(self, kind):
        """The state that one module of operations keeps, made on first use."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        return self._parts[kind]

    def spoil(self, operation, **how):
        """`operation` is a function's name in `api`, or `git`."""
        assert operation in ("git", *(handler.__name__ for *_, handler in OPERATIONS))
        self._faults[operation] = Fault(**how)
        return self._faults[operation]

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        for method, template, *rest in OPERATIONS:
            # A file's path and a git ref have slashes in them.
            route = template.replace("/{path}", "/{path:.+}").replace("/ref/{ref}", "/ref/{ref:.+}")
            app.router.add_route(method, API_ROOT + route, partial(self._operate, template, *rest))
        for method, template, handler in PAGES:
            app.router.add_route(method, template, partial(handler, self))
        app.router.add_route("*", "/{owner}/{repo}.git/{rest:.*}", self._git)
        app.router.add_route("*", "/{rest:.*}", self._unknown)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _operate(self, template, permission, status, handler, request):
        body = await request.json() if await request.read() else None
        self.calls.append(handler.__name__)
        fault = self._due_fault(handler.__name__)
        if fault and not fault.applied:
            return await _spoilt(request, fault)
        call = Call(self, self.repository_of(request), dict(request.match_info), dict(request.query), body)
        headers = {}
        try:
            self._inspect_request(request, template, call)
            self._authorise(request, call, permission)
            reply = handler(call)
            if isinstance(reply, web.Response):
                # A reply with no JSON body: 204, or a redirect.
                return await _spoilt(request, fault) if fault else reply
            if isinstance(reply, Listing):
                reply, headers = _page(reply, request)
        except Refusal as refusal:
            status, reply = refusal.status, {"message": refusal.message, "documentation_url": self.url}
            self._note(template, [refusal.message] if status == 422 else [])
        if self.description:
            self._note(
                f"reply to {template}", self.description.reply(request.method, template, status, reply)
            )
        return (
            await _spoilt(request, fault)
            if fault
            else web.json_response(reply, status=status, headers=headers)
        )

    def _authorise(self, request, call, permission):
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if permission is None:
            if scheme.lower() != "bearer" or not self.auth.is_app(secret):
                raise Refusal(401, "The JSON web token is not the App's")
        elif permission != ANYONE:
            writing, in_repository = request.method != "GET", "repo" in call.path
            if refusal := self.auth.refusal(secret, call.repository, permission, writing, in_repository):
                raise Refusal(*refusal)

    async def _git(self, request):
        if fault := self._due_fault("git"):
            return await _spoilt(request, fault)
        if refusal := self.auth.refusal(token_of(request), self.repository_of(request), "contents", False):
            return web.Response(status=refusal[0], text=refusal[1], headers={"WWW-Authenticate": "Basic"})
        reply = await serve_git(request, self.folder / "git")
        self.repository_of(request).served_bytes += len(reply.body)
        return reply

    async def _unknown(self, request):
        self._note(f"{request.method} {request.path}", ["the stand-in has no such operation"])
        return web.json_response({"message": "Not Found"}, status=404)

    def repository_of(self, request):
        return self.repositories.get(f"{request.match_info.get('owner')}/{request.match_info.get('repo')}")

    def _due_fault(self, name):
        fault = self._faults.get(name)
        if fault is None or fault.times <= 0:
            return self.random_fault(name)
        if fault.skip:
            fault.skip -= 1
            return None
        fault.times -= 1
        return fault

    def _inspect_request(self, request, template, call):
        faults = (
            self.description.request(request.method, template, call.query, call.body)
            if self.description
            else []
        )
        if request.headers.get("X-GitHub-Api-Version") != "2022-11-28":
            faults.append("the API version is not pinned to the one described")
        if faults:
            raise Refusal(422, "; ".join(faults))

    def _inspect_webhook(self, event, payload):
        if self.description:
            self._note(f"{event} webhook", self.description.webhook(event, payload))

    def _note(self, where, faults):
        self.violations += [f"{where}: {fault}" for fault in faults]


def _page(listing, request):
    size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    items = listing.items[(page - 1) * size : page * size]
    more = page * size < len(listing.items)
    headers = {"Link": f'<{request.url.update_query(page=page + 1)}>; rel="next"'} if more else {}
    if listing.cursor:
        headers = {"Link": f'<{request.url.update_query(cursor=listing.cursor)}>; rel="next"'}
    return {"total_count": len(listing.items), listing.key: items} if listing.key else items, headers


async def _spoilt(request, fault):
    await asyncio.sleep(fault.delay)
    if fault.status is None and request.transport:
        request.transport.abort()
    reply = {"message": fault.message, **({"errors": fault.errors} if fault.errors else {})}
    return web.json_response(reply, status=fault.status or 500, headers=fault.headers)
