"""Holds the service's port until there is an App."""

import asyncio
import sys
from collections.abc import Callable
from functools import partial

from aiohttp import web

from bot.onboarding import credentials
from bot.onboarding.setup.wizard import SetupAuth, SetupWizard
from bot.service.operation.routes import HEALTH_PATH
from bot.service.run import listening
from bot.service.settings import Environment, web_settings
from bot.service.webhook import WEBHOOK_PATH

_POLL = 0.1


async def offer_setup(
    env: Environment, check: Callable[[Environment], object], stopping: asyncio.Event
) -> Environment:
    """The variables to serve with, unless it was stopped first."""
    place = web_settings({**env, credentials.WEBHOOK_SECRET: "none yet"})
    auth = SetupAuth(partial(_say, "Set-up token, good for one use:"))
    wizard = SetupWizard(env, auth, check)
    async with listening(_routes(wizard), place, shutdown_timeout=65) as port:
        host = {"0.0.0.0": "localhost", "::": "localhost"}.get(place.host, place.host)
        _say(f"No GitHub App yet. To register one, open http://{host}:{port}/setup")
        auth.announce()
        while not stopping.is_set() and not _is_over(wizard, env):
            await asyncio.sleep(_POLL)
    ready = (
        credentials.with_defaults(env, wizard.registered.variables)
        if wizard.registered
        else credentials.with_stored(env)
    )
    # With PORT=0 the service would otherwise move to another port than GitHub was told of.
    return {**ready, "RANKSWEEP_HOST": place.host, "PORT": str(port)}


def _is_over(wizard: SetupWizard, env: Environment) -> bool:
    # Another process with the same data directory may be the one that is set up.
    return wizard.finished if wizard.registered else not credentials.has_no_app(credentials.with_stored(env))


def _routes(wizard: SetupWizard) -> web.Application:
    async def home(_: web.Request) -> web.Response:
        raise web.HTTPFound("setup")

    async def health(_: web.Request) -> web.Response:
        # Healthy, or a platform would restart it, and change the token, in the middle of set-up.
        return web.Response(text=wizard.greeting)

    async def webhook(_: web.Request) -> web.Response:
        raise web.HTTPServiceUnavailable(text="not set up yet\n")

    app = web.Application(client_max_size=2**14)
    app.add_routes(
        [
            web.get("/", home),
            web.get("/setup", wizard.show, allow_head=False),
            web.post("/setup", wizard.submit),
            web.get(HEALTH_PATH, health),
            web.post(WEBHOOK_PATH, webhook),
        ]
    )
    return app


def _say(*words: str) -> None:
    """To the terminal, and not through logging, whose handlers may ship it elsewhere."""
    print(*words, file=sys.stderr, flush=True)
