"""The service's settings, from environment variables. Each process reads only those it needs."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from bot.actions import requirement
from bot.github.client import Credentials, signing_key
from bot.model import UsageError
from bot.sandbox.settings import SEARCH_PATHS, SandboxSettings, sandbox_settings, search_paths

Environment = Mapping[str, str]

APP_ID = "RANKSWEEP_APP_ID"
PRIVATE_KEY = "RANKSWEEP_PRIVATE_KEY"
KEY_FILE = "RANKSWEEP_PRIVATE_KEY_FILE"
WEBHOOK_SECRET = "RANKSWEEP_WEBHOOK_SECRET"
GITHUB_URL = "RANKSWEEP_GITHUB_URL"
API_URL = "RANKSWEEP_API_URL"
APP_URL = "RANKSWEEP_APP_URL"
SANDBOX = "RANKSWEEP_SANDBOX"
NO_GIT = "git is not on the service's PATH"
GITHUB, GITHUB_API = "https://github.com", "https://api.github.com"

_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")


@dataclass(frozen=True)
class Timing:
    """The service's intervals and time limits, in seconds."""

    poll: float = 0.25
    lease: float = 30
    heartbeat: float = 1
    first_retry: float = 5
    longest_retry: float = 900
    write_gap: float = 1
    api_timeout: float = 30
    git_timeout: float = 600
    # What a review may take on top of three times its budget.
    overrun: float = 120
    # Between SIGTERM and SIGKILL.
    grace: float = 10
    # Between polls of a workflow run.
    run_poll: float = 60
    # For a dispatch to show as a run, and for a cancelled run to end before it is forced to.
    run_appears: float = 300
    cancel_wait: float = 300
    # How long a commit must have been the head for a comment that names none to approve it.
    settled: float = 60
    # Between looks for missed deliveries, and between rounds of deleting old jobs.
    catch_up: float = 300
    cleanup: float = 3600
    # Between looks for repositories with a scheduled sweep, and between releases from the backlog.
    scheduling: float = 3600
    backlog: float = 5
    # In days: how long a finished job stays in the database.
    keep_days: int = 30


@dataclass(frozen=True)
class WebSettings:
    host: str
    port: int
    secret: str = field(repr=False)
    # None if there is no status page.
    page_token: str | None = field(repr=False)
    github_url: str
    # The App's page on GitHub, if it is known.
    app_url: str | None


@dataclass(frozen=True)
class WorkerSettings:
    credentials: Credentials
    # None if each project's environment is built for it.
    python: str | None
    reviews: int
    test_variables: Environment = field(repr=False)
    sandbox: SandboxSettings
    timing: Timing
    # Passed to `pinned_version` at a dispatch, so that a bad value fails only that check.
    requirement_environment: Environment = field(repr=False)
    sandboxed: bool
    # Without git, only `executor: actions` works.
    has_git: bool


def database_url(env: Environment) -> str:
    return env.get("DATABASE_URL") or "sqlite:///ranksweep.db"


def data_folder(env: Environment) -> Path:
    return Path(env.get("RANKSWEEP_DATA_DIR") or "ranksweep-data").expanduser().absolute()


def secret_files(env: Environment) -> list[Path]:
    """The paths that the sandbox must hide."""
    names = [env.get(KEY_FILE)]
    # Opening the database says what is wrong with its URL.
    with suppress(ArgumentError, ValueError):
        url = make_url(database_url(env))
        names.append(url.database if url.drivername == "sqlite" else None)
    return [data_folder(env), *(Path(name) for name in names if name)]


def web_settings(env: Environment) -> WebSettings:
    return WebSettings(
        # A platform that sets PORT reaches the process from outside.
        host=env.get("RANKSWEEP_HOST") or ("0.0.0.0" if env.get("PORT") else "127.0.0.1"),
        port=_number(env, "PORT", 8080, range(2**16)),
        secret=_required(env, WEBHOOK_SECRET, "the App's webhook secret"),
        page_token=_page_token(env),
        github_url=address(env, GITHUB_URL, GITHUB),
        app_url=address(env, APP_URL, f"{GITHUB}/apps/NAME") if env.get(APP_URL) else None,
    )


def _page_token(env: Environment) -> str | None:
    token = env.get("RANKSWEEP_PAGE_TOKEN", "").strip()
    # Sign-in is not rate limited, so the token must be too long to guess.
    if token and not 16 <= len(token) <= 256:
        raise UsageError("RANKSWEEP_PAGE_TOKEN must have 16 to 256 characters; try `openssl rand -hex 24`")
    return token or None


def app_credentials(env: Environment) -> Credentials:
    return Credentials(
        app_id=app_id(env),
        private_key=private_key(env),
        api_url=address(env, API_URL, GITHUB_API),
        web_url=address(env, GITHUB_URL, GITHUB),
    )


def worker_settings(env: Environment, timing: Timing | None = None) -> WorkerSettings:
    keep_days = _number(env, "RANKSWEEP_KEEP_DAYS", Timing.keep_days, range(1, 36501))
    return WorkerSettings(
        credentials=app_credentials(env),
        python=interpreter(env),
        reviews=_number(env, "RANKSWEEP_REVIEWS", 1, range(1, 65)),
        test_variables=_test_variables(env),
        sandbox=sandbox_settings(env, secret_files(env)),
        timing=replace(timing or Timing(), keep_days=keep_days),
        requirement_environment={requirement.VARIABLE: env.get(requirement.VARIABLE, "")},
        sandboxed=is_sandboxed(env),
        has_git=bool(shutil.which("git", path=env.get("PATH"))),
    )


def is_sandboxed(env: Environment) -> bool:
    choice = env.get(SANDBOX, "").strip().lower() or "on"
    if choice not in ("on", "off"):
        raise UsageError(f"{SANDBOX} must be on or off")
    if choice == "off" and not env.get("RANKSWEEP_PYTHON", "").strip():
        raise UsageError(f"{SANDBOX}=off needs RANKSWEEP_PYTHON, as only the sandbox builds environments")
    return choice == "on"


def _required(env: Environment, name: str, meaning: str) -> str:
    if not env.get(name, "").strip():
        raise UsageError(f"{name} is not set; it is {meaning}")
    return env[name]


def app_id(env: Environment) -> int:
    _required(env, APP_ID, "the App's id")
    return _number(env, APP_ID, None, range(1, 2**63))


def _number(env: Environment, name: str, default: object, allowed: range) -> int:
    text = env.get(name) or str(default)
    if not text.strip().isdecimal() or len(text) > 20 or int(text) not in allowed:
        bounds = f" from {allowed[0]} to {allowed[-1]}" if allowed[-1] < 2**16 else ""
        raise UsageError(f"{name} must be a whole number{bounds}")
    return int(text)


def address(env: Environment, name: str, default: str) -> str:
    url = (env.get(name) or default).strip().rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and "@" not in url and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{name} must be an address like {default}, with no password in it")
    return url


def private_key(env: Environment) -> str:
    name = PRIVATE_KEY
    if path := env.get(KEY_FILE):
        if env.get(name):
            raise UsageError(f"set {name} or {KEY_FILE}, not both")
        name = KEY_FILE
        try:
            text = Path(path).read_text(errors="replace")
        except OSError as error:
            # Not the path: it may be the key itself, in the wrong variable.
            raise UsageError(f"{name} cannot be read: {error.strerror}") from None
    else:
        # Some platforms' forms take only one line.
        text = _required(env, name, f"the App's private key (or set {KEY_FILE})").replace("\\n", "\n")
    try:
        signing_key(text)
    except ValueError:
        raise UsageError(
            f"{name} does not hold an RSA private key like the .pem file that GitHub gives"
        ) from None
    return text


def interpreter(env: Environment) -> str | None:
    given = env.get("RANKSWEEP_PYTHON", "")
    if not given.strip():
        return None
    found = shutil.which(os.path.expanduser(given), path=env.get("PATH"))
    if found is None:
        raise UsageError(f"RANKSWEEP_PYTHON: {given} is not a program")
    # Do not resolve links: a virtual environment's interpreter is a link to one outside it.
    return os.path.abspath(found)


def _test_variables(env: Environment) -> dict[str, str]:
    """The variables that a pull request's tests inherit."""
    names = env.get("RANKSWEEP_PASS_ENV", "").replace(",", " ").split()
    for name in names:
        if name.startswith("RANKSWEEP_") or name in ("DATABASE_URL", "PGPASSWORD"):
            raise UsageError(f"RANKSWEEP_PASS_ENV: {name} is the service's own, and no review may see it")
    given = {name: env[name] for name in (*_INHERITED, *names) if env.get(name) and name not in SEARCH_PATHS}
    return given | search_paths(env)
