"""The steps of set-up: the token, the questions, the visit to GitHub, and the return with a code.

They share one address and link to it relatively, so they work through a tunnel or under a proxy's prefix.
"""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from aiohttp import web
from yarl import URL

from bot.model import UsageError
from bot.onboarding import credentials
from bot.onboarding.setup.auth import SetupAuth, say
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
from bot.sandbox.network import read_network
from bot.service.connections import listening
from bot.service.operation.routes import HEALTH_PATH
from bot.service.operation.status_page import same_secret
from bot.service.pages import Pages, explaining_wrong_addresses, see_other
from bot.service.settings import API_URL, GITHUB, GITHUB_URL, WEBHOOK_SECRET, Environment, web_settings
from bot.service.webhook import WEBHOOK_PATH

_PAGES = Pages("bot.onboarding.setup")
_POLL = 0.1
_LEFT_BEHIND = (
    "GitHub has created an App, but this service did not begin that registration, or has restarted since. It "
    "has no key for that App. Delete the App on GitHub, under Settings, Developer settings, GitHub Apps, and "
    "register another."
)


@dataclass(frozen=True)
class _Registered:
    app: NewApp
    variables: Environment = field(repr=False)
    # Why the file was not written.
    unsaved: str | None
    # Whether the operator must copy the variables before the page goes away.
    to_copy: bool


@dataclass(frozen=True)
class _Proposal:
    """Valid answers, which the operator has yet to take to GitHub."""

    registration: Registration
    return_url: str
    unreachable: str | None


class _SetupWizard:
    def __init__(self, env: Environment, check: Callable[[Environment], object]) -> None:
        """`check` takes variables, and raises a UsageError if the service could not start with them."""
        self._env, self.auth, self._check = env, SetupAuth(), check
        self._answers = SetupAnswers(env.get(GITHUB_URL) or GITHUB)
        self._state = secrets.token_hex(16)
        self._network = read_network(env)
        self._proposal: _Proposal | None = None
        self._problem: InvalidAnswer | None = None
        self._is_copied = False
        self._exchanging = asyncio.Lock()
        self.greeting = f"waiting for set-up {secrets.token_hex(8)}\n"
        self.registered: _Registered | None = None
        self.finished = False

    async def show(self, request: web.Request) -> web.Response:
        if not self.auth.is_signed_in(request):
            return self._ask_for_token(request)
        if "code" in request.query:
            return await self._handle_callback(request)
        if self.registered:
            return self._result(self.registered)
        if "confirm" in request.query and self._proposal:
            return self._confirmation(self._proposal)
        return self._questions()

    async def submit(self, request: web.Request) -> web.Response:
        form = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        # Only the browser knows the scheme and the prefix by which it came.
        page_url = request.headers.get("Referer", str(request.url)).partition("?")[0]
        if "token" in form:
            # With the query, so that a code from GitHub is not lost.
            here = URL("setup").with_query(request.query).without_query_params("wrong")
            back, secure = see_other(str(here)), page_url.startswith("https:")
            is_right = self.auth.redeem(form["token"], form.get("form", ""), back, secure)
            return back if is_right else see_other(str(here.update_query(wrong=1)))
        if not self.auth.is_signed_in(request):
            return see_other("setup")
        if not same_secret(form.get("state", ""), self._state):
            return self._ask_for_token(request)
        if self.registered:
            self._is_copied |= "copied" in form
            return see_other("setup")
        await self._take_answers(form, page_url)
        return see_other("setup" if self._problem else "setup?confirm")

    def _ask_for_token(self, request: web.Request) -> web.Response:
        return _PAGES.render(
            "token.html",
            status=403,
            wrong="wrong" in request.query,
            left_behind=_LEFT_BEHIND if "code" in request.query and not self._began_here(request) else None,
            form_id=secrets.token_hex(16),
        )

    def _began_here(self, request: web.Request) -> bool:
        return same_secret(request.query.get("state", ""), self._state)

    def _questions(self) -> web.Response:
        return _PAGES.render(
            "questions.html",
            status=400 if self._problem else 200,
            answers=self._answers,
            problem=self._problem,
            state=self._state,
            github_is_fixed=bool(self._env.get(GITHUB_URL)),
        )

    async def _take_answers(self, form: Mapping[str, str], page_url: str) -> None:
        self._answers = SetupAnswers(
            github_url=self._env.get(GITHUB_URL) or form.get("github_url", ""),
            public_url=form.get("public_url", ""),
            organisation=form.get("organisation", ""),
            ephemeral_disk="ephemeral_disk" in form,
        )
        try:
            registration = parse_answers(self._answers, self._env.get(API_URL, ""))
        except InvalidAnswer as problem:
            self._problem = problem
            return
        unreachable = await why_unreachable(self._network, registration.public_url, self.greeting)
        self._problem, self._proposal = None, _Proposal(registration, page_url, unreachable)

    def _confirmation(self, proposal: _Proposal) -> web.Response:
        return _PAGES.render(
            "confirm.html",
            # Browsers apply this to redirects too, and GitHub may redirect to a company's sign-on.
            form_action=f"{proposal.registration.github.web_url} https:",
            registration=proposal.registration,
            unreachable=proposal.unreachable,
            manifest=proposal.registration.manifest(proposal.return_url),
            permissions=MANIFEST.default_permissions,
            state=self._state,
        )

    async def _handle_callback(self, request: web.Request) -> web.Response:
        if self._proposal is None or not self._began_here(request):
            return _PAGES.render("failed.html", status=400, why=_LEFT_BEHIND)
        async with self._exchanging:
            try:
                registration, code = self._proposal.registration, request.query["code"]
                self.registered = self.registered or await self._register(registration, code)
            except ExchangeFailed as error:
                return _PAGES.render("failed.html", status=502, why=str(error))
        return see_other("setup")

    async def _register(self, registration: Registration, code: str) -> _Registered:
        app = await exchange(self._network, registration.github.api_url, code)
        variables, unsaved = app.variables(registration), None
        try:
            credentials.store(credentials.credentials_file(self._env), variables)
        except OSError as error:
            unsaved = error.strerror or "it failed"
        to_copy = bool(unsaved) or registration.ephemeral_disk or not app.webhook_secret
        return _Registered(app, variables, unsaved, to_copy)

    def _result(self, registered: _Registered) -> web.Response:
        path = credentials.credentials_file(self._env)
        if registered.to_copy and not self._is_copied:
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
        say(f"No GitHub App yet. To register one, open http://{host}:{port}/setup")
        wizard.auth.announce()
        while not stopping.is_set() and not _is_over(wizard, env):
            await asyncio.sleep(_POLL)
    new = wizard.registered
    ready = credentials.with_defaults(env, new.variables) if new else credentials.with_stored(env)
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

    app = web.Application(client_max_size=2**14, middlewares=[explaining_wrong_addresses])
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
