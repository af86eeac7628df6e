"""The steps of set-up: the token, the questions, the visit to GitHub, and the return with a code.

They share one address and link to it relatively, so they work through a tunnel or under a proxy's prefix.
"""

import asyncio
import secrets
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from aiohttp import web

from bot.model import UsageError
from bot.onboarding import credentials
from bot.onboarding.setup.registration import (
    MANIFEST,
    ExchangeFailed,
    InvalidAnswer,
    NewApp,
    Registration,
    SetupAnswers,
    exchange,
    parse_answers,
    why_unreachable,
)
from bot.service.operation.routes import HEALTH_PATH
from bot.service.operation.status_page import same_secret
from bot.service.pages import Pages
from bot.service.run import listening
from bot.service.settings import API_URL, GITHUB, GITHUB_URL, WEBHOOK_SECRET, Environment, web_settings
from bot.service.webhook import WEBHOOK_PATH

_COOKIE = "ranksweep-setup"
_PAGES = Pages("bot.onboarding.setup")
_POLL = 0.1


class _SetupAuth:
    """Admits the one browser in which the terminal's token was typed. The token is never in a URL."""

    def __init__(self) -> None:
        self._token, self._session = secrets.token_hex(16), secrets.token_hex(32)

    def announce(self) -> None:
        _say("Set-up token, good for one use:", self._token)

    def is_signed_in(self, request: web.Request) -> bool:
        return same_secret(request.cookies.get(_COOKIE, ""), self._session)

    def redeem(self, typed: str, response: web.StreamResponse, secure: bool) -> bool:
        """Exchanges the token for a cookie, and announces a new one in case the operator changes browsers."""
        if not same_secret(typed.strip().lower(), self._token):
            return False
        self._token, self._session = secrets.token_hex(16), secrets.token_hex(32)
        # Lax, as it must come along when GitHub sends the browser back.
        response.set_cookie(_COOKIE, self._session, httponly=True, samesite="Lax", secure=secure)
        self.announce()
        return True


@dataclass(frozen=True)
class _Registered:
    app: NewApp
    variables: Environment = field(repr=False)
    # Why the file was not written.
    unsaved: str | None
    # Whether the operator must copy the variables before the page goes away.
    to_copy: bool


class _SetupWizard:
    def __init__(self, env: Environment, check: Callable[[Environment], object]) -> None:
        """`check` takes variables, and raises a UsageError if the service could not start with them."""
        self._env, self.auth, self._check = env, _SetupAuth(), check
        self._answers = SetupAnswers(env.get(GITHUB_URL) or GITHUB)
        self._state = secrets.token_hex(16)
        self._registration: Registration | None = None
        self._exchanging = asyncio.Lock()
        self.greeting = f"waiting for set-up {secrets.token_hex(8)}\n"
        self.registered: _Registered | None = None
        self.finished = False

    async def show(self, request: web.Request) -> web.Response:
        if not self.auth.is_signed_in(request):
            return _PAGES.render("token.html", status=403, wrong=False)
        if "code" in request.query:
            return await self._handle_callback(request.query["code"], request.query.get("state", ""))
        return self._result(self.registered) if self.registered else self._questions()

    async def submit(self, request: web.Request) -> web.Response:
        form = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        # Only the browser knows the scheme and the prefix by which it came.
        page_url = request.headers.get("Referer", str(request.url)).partition("?")[0]
        if "token" in form:
            # With the query, so that a code from GitHub is not lost.
            back = web.Response(status=303, headers={"Location": request.raw_path.lstrip("/")})
            if self.auth.redeem(form["token"], back, secure=page_url.startswith("https:")):
                return back
        if (
            "token" in form
            or not self.auth.is_signed_in(request)
            or not same_secret(form.get("state", ""), self._state)
        ):
            return _PAGES.render("token.html", status=403, wrong="token" in form)
        if self.registered:
            return self._result(self.registered, copied="copied" in form)
        return await self._confirm(form, page_url)

    def _questions(self, problem: InvalidAnswer | None = None) -> web.Response:
        return _PAGES.render(
            "questions.html",
            status=400 if problem else 200,
            answers=self._answers,
            problem=problem,
            state=self._state,
            github_is_fixed=bool(self._env.get(GITHUB_URL)),
        )

    async def _confirm(self, form: Mapping[str, str], page_url: str) -> web.Response:
        self._answers = SetupAnswers(
            github_url=self._env.get(GITHUB_URL) or form.get("github_url", ""),
            public_url=form.get("public_url", ""),
            organisation=form.get("organisation", ""),
            ephemeral_disk="ephemeral_disk" in form,
        )
        try:
            self._registration = registration = parse_answers(self._answers, self._env.get(API_URL, ""))
        except InvalidAnswer as problem:
            return self._questions(problem)
        return _PAGES.render(
            "confirm.html",
            # Browsers apply this to redirects too, and GitHub may redirect to a company's sign-on.
            form_action=f"{registration.github.web_url} https:",
            registration=registration,
            unreachable=await why_unreachable(registration.public_url, self.greeting),
            manifest=registration.manifest(page_url),
            permissions=MANIFEST.default_permissions,
            state=self._state,
        )

    async def _handle_callback(self, code: str, state: str) -> web.Response:
        if self._registration is None or not same_secret(state, self._state):
            why = "This answer from GitHub is not to a registration that began here."
            return _PAGES.render("failed.html", status=400, why=why)
        async with self._exchanging:
            try:
                self.registered = self.registered or await self._register(self._registration, code)
            except ExchangeFailed as error:
                return _PAGES.render("failed.html", status=502, why=str(error))
        return self._result(self.registered)

    async def _register(self, registration: Registration, code: str) -> _Registered:
        app = await exchange(registration.github.api_url, code)
        variables, unsaved = app.variables(registration), None
        try:
            credentials.store(credentials.credentials_file(self._env), variables)
        except OSError as error:
            unsaved = error.strerror or "it failed"
        to_copy = bool(unsaved) or registration.ephemeral_disk or not app.webhook_secret
        return _Registered(app, variables, unsaved, to_copy)

    def _result(self, registered: _Registered, copied: bool = False) -> web.Response:
        path = credentials.credentials_file(self._env)
        if registered.to_copy and not copied:
            # GitHub gives them once, so this page stays until the operator has them.
            return _PAGES.render("variables.html", registered=registered, path=path, state=self._state)
        try:
            self._check(credentials.with_defaults(self._env, registered.variables))
            startup_error = None
        except UsageError as error:
            startup_error = str(error)
        self.finished = True
        return _PAGES.render("done.html", registered=registered, path=path, startup_error=startup_error)


async def offer_setup(
    env: Environment, check: Callable[[Environment], object], stopping: asyncio.Event
) -> Environment:
    """Serves the page until set-up ends or `stopping` is set. Returns the variables to serve with."""
    place = web_settings({**env, WEBHOOK_SECRET: "none yet"})
    wizard = _SetupWizard(env, check)
    async with listening(_routes(wizard), place, shutdown_timeout=65) as port:
        host = {"0.0.0.0": "localhost", "::": "localhost"}.get(place.host, place.host)
        _say(f"No GitHub App yet. To register one, open http://{host}:{port}/setup")
        wizard.auth.announce()
        while not stopping.is_set() and not _is_over(wizard, env):
            await asyncio.sleep(_POLL)
    ready = (
        credentials.with_defaults(env, wizard.registered.variables)
        if wizard.registered
        else credentials.with_stored(env)
    )
    # With PORT=0 the service would otherwise move to another port than GitHub was told of.
    return {**ready, "RANKSWEEP_HOST": place.host, "PORT": str(port)}


def _is_over(wizard: _SetupWizard, env: Environment) -> bool:
    # Another process with the same data directory may be the one that is set up.
    return wizard.finished if wizard.registered else not credentials.has_no_app(credentials.with_stored(env))


def _routes(wizard: _SetupWizard) -> web.Application:
    async def home(_: web.Request) -> web.Response:
        raise web.HTTPFound("setup")

    async def health(_: web.Request) -> web.Response:
        # Report healthy, or a platform would restart the process, and change the token, during set-up.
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
    """Prints to the terminal and not to the log, which may be shipped elsewhere."""
    print(*words, file=sys.stderr, flush=True)
