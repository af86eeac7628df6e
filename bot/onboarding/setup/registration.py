"""Registers the App on GitHub, from the operator's answers on the set-up page."""

import re
import secrets
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import quote

import aiohttp
from pydantic import ConfigDict, Field, ValidationError

from bot.github.transport import API_VERSION
from bot.model import Frozen
from bot.onboarding.addresses import ACCOUNT, GitHubHost, github_host, public_url
from bot.sandbox.network import Network
from bot.service.http_client import ProxyRefused, client_session
from bot.service.operation.routes import HEALTH_PATH
from bot.service.settings import API_URL, APP_ID, APP_URL, GITHUB_URL, PRIVATE_KEY, WEBHOOK_SECRET
from bot.service.webhook import WEBHOOK_PATH

_LONGEST_NAME = 34


class Manifest(Frozen):
    model_config = ConfigDict(extra="allow")

    name: str
    url: str
    hook_attributes: dict[str, str]
    redirect_url: str | None = None
    default_permissions: dict[str, str]
    default_events: tuple[str, ...]


MANIFEST = Manifest.model_validate_json((files("bot.onboarding") / "app-manifest.json").read_bytes())


class InvalidAnswer(Exception):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class SetupAnswers:
    """The form's fields, as typed."""

    github_url: str
    public_url: str = ""
    organisation: str = ""
    ephemeral_disk: bool = False


@dataclass(frozen=True)
class Registration:
    github: GitHubHost
    public_url: str
    # Empty for the operator's own account.
    organisation: str
    ephemeral_disk: bool

    @property
    def page_url(self) -> str:
        owner = f"/organizations/{self.organisation}" if self.organisation else ""
        return f"{self.github.web_url}{owner}/settings/apps/new"

    @property
    def webhook_url(self) -> str:
        return self.public_url + WEBHOOK_PATH

    def manifest(self, return_url: str) -> str:
        filled = {
            # Only a proposal: a name must be unique on GitHub, whose page lets it be changed.
            "name": f"{MANIFEST.name}-{self.organisation}"[:_LONGEST_NAME].rstrip("-"),
            "url": self.public_url,
            "hook_attributes": {"url": self.webhook_url},
            "redirect_url": return_url,
        }
        return MANIFEST.model_copy(update=filled).model_dump_json()


def parse_answers(answers: SetupAnswers, api_url: str = "") -> Registration:
    try:
        github = github_host(answers.github_url, api_url)
    except ValueError as error:
        raise InvalidAnswer("github_url", str(error)) from None
    try:
        public = public_url(answers.public_url, github)
    except ValueError as error:
        raise InvalidAnswer("public_url", str(error)) from None
    organisation = answers.organisation.strip().removeprefix(github.web_url).strip("/@")
    if organisation and not re.fullmatch(ACCOUNT, organisation):
        raise InvalidAnswer("organisation", "Expected the name as it stands in the organisation's address.")
    return Registration(github, public, organisation, answers.ephemeral_disk)


class ExchangeFailed(Exception):
    """GitHub's code could not be exchanged for credentials. The message says what to do."""


class NewApp(Frozen):
    id: int
    name: str
    html_url: str
    pem: str = Field(repr=False)
    webhook_secret: str | None = Field(repr=False)

    def variables(self, registration: Registration) -> dict[str, str]:
        return {
            APP_ID: str(self.id),
            PRIVATE_KEY: self.pem,
            WEBHOOK_SECRET: self.webhook_secret or secrets.token_hex(20),
            GITHUB_URL: registration.github.web_url,
            API_URL: registration.github.api_url,
            APP_URL: self.html_url,
        }


def _plain_cause(error: Exception) -> str:
    """Says why a request failed. A library's own words mean little, and may quote GitHub's code."""
    causes = {
        aiohttp.ClientProxyConnectionError: "the proxy cannot be reached",
        ProxyRefused: str(error),
        aiohttp.ClientConnectorDNSError: "no host has that name",
        aiohttp.ClientConnectorCertificateError: "its certificate is not trusted, or is for another name",
        aiohttp.ClientSSLError: "what answers there does not speak HTTPS",
        aiohttp.ClientConnectorError: "nothing accepts connections there",
        TimeoutError: "it did not answer in time",
    }
    return next((text for kind, text in causes.items() if isinstance(error, kind)), "its answer was broken")


async def why_unreachable(network: Network, public_url: str, greeting: str) -> str | None:
    """Checks that the public URL leads to this process, which answers with `greeting`. None if it does."""
    try:
        async with (
            client_session(network, timeout=8) as session,
            session.get(public_url + HEALTH_PATH, allow_redirects=False) as reply,
        ):
            if reply.status != 200:
                return f"it answered {reply.status}"
            is_ours = await reply.content.read(len(greeting)) == greeting.encode()
            return None if is_ours else "another server answered"
    except (aiohttp.ClientError, TimeoutError) as error:
        return _plain_cause(error)


async def exchange(network: Network, api_url: str, code: str) -> NewApp:
    url = f"{api_url}/app-manifests/{quote(code, safe='')}/conversions"
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": API_VERSION}
    again = "Reload this page to try again; GitHub's code lasts an hour."
    try:
        async with (
            client_session(network, timeout=60) as session,
            session.post(url, headers=headers, allow_redirects=False) as reply,
        ):
            status, body = reply.status, await reply.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ExchangeFailed(f"{api_url} cannot be reached: {_plain_cause(error)}. {again}") from None
    if status == 404:
        raise ExchangeFailed("GitHub's code is used up or over an hour old. Delete that App and start again.")
    try:
        return NewApp.model_validate_json(body)
    except ValidationError:
        raise ExchangeFailed(f"{api_url} answered {status}, without the credentials. {again}") from None
