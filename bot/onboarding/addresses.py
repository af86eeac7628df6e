"""Parses addresses as people type them. A ValueError's message is meant for them."""

import ipaddress
import re
from dataclasses import dataclass

from yarl import URL

from bot.service.settings import GITHUB, GITHUB_API
from bot.service.webhook import WEBHOOK_PATH

ACCOUNT = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"


@dataclass(frozen=True)
class GitHubHost:
    """github.com, a data-residency tenant or an Enterprise Server."""

    web_url: str
    api_url: str

    @property
    def is_hosted(self) -> bool:
        """Whether GitHub hosts it, which means that its webhooks cross the internet."""
        return self.web_url == GITHUB or self.web_url.endswith(".ghe.com")


def github_host(web_url: str, api_url: str = "") -> GitHubHost:
    url = _address(web_url)
    if url.host in ("github.com", "www.github.com", "api.github.com"):
        return GitHubHost(GITHUB, api_url.strip().rstrip("/") or GITHUB_API)
    root = url.origin()
    usual = root / "api/v3"
    if tenant := re.fullmatch(r"(?:api\.)?(.+\.ghe\.com)", root.host or ""):
        root, usual = root.with_host(tenant[1]), root.with_host(f"api.{tenant[1]}")
    return GitHubHost(str(root), api_url.strip().rstrip("/") or str(usual))


def public_url(typed: str, github: GitHubHost) -> str:
    """The service's public URL, checked to be one that GitHub can reach."""
    url = _address(typed)
    if github.is_hosted and _is_private(url.host or ""):
        raise ValueError(f"GitHub cannot reach {url.host}. Give a public name, or that of a tunnel.")
    if github.is_hosted and url.scheme != "https":
        raise ValueError("Use https: deliveries cross the internet, and tell of private repositories.")
    return str(url).rstrip("/").removesuffix(WEBHOOK_PATH)


def _address(typed: str) -> URL:
    text = typed.strip()
    try:
        url = URL(text if "://" in text else f"https://{text}")
        valid = url.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", url.raw_host or "", re.ASCII)
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("Expected an address like https://example.com.")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("Leave out any password, and what follows ? or #.")
    return url


def _is_private(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        name = host.rstrip(".")
        return "." not in name or name.endswith((".localhost", ".local", ".internal"))
