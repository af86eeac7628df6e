"""The proxy and the certificate authorities, read once and handed to every client in the form that it takes.

aiohttp, requests, git and uv each read other variables, and each of the last three lets a named file replace
the public authorities. So all are given the same proxy, and one bundle of the public and the named ones.
"""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import certifi
from yarl import URL

from bot.model import UsageError

_AUTHORITY_FILES = ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_SCHEMES = ("http", "https")
BUNDLE = "authorities.pem"


@dataclass(frozen=True)
class Network:
    # By the scheme of the address that is asked for. A proxy's URL may hold a password.
    proxies: Mapping[str, URL] = field(repr=False)
    no_proxy: str
    # Files and folders of certificates.
    authorities: tuple[Path, ...]

    def proxy_for(self, url: URL) -> URL | None:
        is_direct = proxy_bypass_environment(url.host or "", {"no": self.no_proxy})
        return None if is_direct else self.proxies.get(url.scheme)

    def bundle(self) -> str:
        return _bundle(self.authorities)

    def write_bundle(self, folder: Path) -> Path:
        file = folder / BUNDLE
        file.write_text(self.bundle())
        # The sandbox may run as another user.
        file.chmod(0o644)
        return file

    def variables(self, bundle: Path) -> dict[str, str]:
        """The variables for git, uv and requests, given where they will find the bundle."""
        proxies = {f"{scheme}_proxy": str(url) for scheme, url in self.proxies.items()}
        proxies |= {"no_proxy": self.no_proxy} if self.no_proxy else {}
        upper_case = {name.upper(): value for name, value in proxies.items()}
        return proxies | upper_case | dict.fromkeys(_AUTHORITY_FILES, str(bundle))

    @contextmanager
    def exported(self) -> Iterator[None]:
        """Sets this process's variables during the block, for PyGithub and for the git that it starts."""
        before = dict(os.environ)
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(self.variables(self.write_bundle(Path(folder))))
            try:
                yield
            finally:
                os.environ.clear()
                os.environ.update(before)


def read_network(env: Mapping[str, str]) -> Network:
    proxies = {scheme: url for scheme in _SCHEMES if (url := _proxy(env, scheme))}
    defaults = ssl.get_default_verify_paths()
    system = (defaults.openssl_cafile, defaults.openssl_capath, certifi.where())
    # Many hosts set several of these to one file.
    given = {env[name]: name for name in reversed(_AUTHORITY_FILES) if env.get(name)}
    for typed, name in given.items():
        _refuse_unusable(name, Path(typed))
    places = filter(None, [*given, *env.get("SSL_CERT_DIR", "").split(os.pathsep), *system])
    no_proxy = env.get("no_proxy") or env.get("NO_PROXY", "")
    return Network(proxies, no_proxy, tuple(dict.fromkeys(Path(each).absolute() for each in places)))


def _proxy(env: Mapping[str, str], scheme: str) -> URL | None:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next((name for name in names if env.get(name, "").strip()), None)
    if name is None:
        return None
    typed = env[name].strip()
    try:
        url = URL(typed if "://" in typed else f"http://{typed}")
        if url.scheme in _SCHEMES and url.host:
            return url
    except ValueError:
        pass
    raise UsageError(f"{name} must be the address of an HTTP proxy, like http://proxy.example.com:3128")


def _refuse_unusable(name: str, place: Path) -> None:
    try:
        ssl.create_default_context(cadata="\n".join(_certificates(place)) or "none")
    except ssl.SSLError:
        raise UsageError(f"{name}: {place} holds no certificates in PEM format") from None
    except OSError as error:
        raise UsageError(f"{name}: {place} cannot be read: {error.strerror}") from None


@cache
def _bundle(places: tuple[Path, ...]) -> str:
    """Every checkout needs it, and a system has hundreds of such files."""
    found = (each for place in places if place.exists() for each in _certificates(place))
    return "\n".join(dict.fromkeys(found)) + "\n"


def _certificates(place: Path) -> list[str]:
    # In a folder, OpenSSL looks for hashed names such as 5ad8a5d6.0.
    files = filter(Path.is_file, sorted(place.glob("*.[0-9]"))) if place.is_dir() else [place]
    return [each for file in files for each in _CERTIFICATE.findall(file.read_text(errors="replace"))]
