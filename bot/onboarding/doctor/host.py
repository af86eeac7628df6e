"""Checks what this machine needs in order to be a worker."""

import asyncio
import os
import re
import subprocess
from pathlib import Path

import sqlalchemy as sa
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from bot.actions.requirement import ADVICE, UnknownRequirement, pinned_version
from bot.onboarding import credentials
from bot.onboarding.doctor.requirement import check_download
from bot.onboarding.doctor.result import Diagnosis, failed, not_checked, ok, warning
from bot.sandbox.availability import why_unavailable
from bot.sandbox.settings import sandbox_settings
from bot.service.database import MIGRATIONS, create_engine
from bot.service.settings import (
    SANDBOX,
    Environment,
    interpreter,
    is_sandboxed,
    secret_files,
    web_settings,
    worker_settings,
)

# The first version that takes its config, and so a token, from variables.
_OLDEST_GIT = (2, 31)
_START = "`ranksweep serve` does that when it starts."


def check_settings(env: Environment) -> Diagnosis:
    if credentials.missing(env):
        return not_checked("the credentials come first")
    web, _ = web_settings(env), worker_settings(env)
    return ok(f"valid; `serve` listens on {web.host}:{web.port}")


def check_git(env: Environment, needed: bool) -> Diagnosis:
    remedy = f"Install git {_OLDEST_GIT[0]}.{_OLDEST_GIT[1]} or newer."
    try:
        said = subprocess.run(["git", "--version"], env=env, capture_output=True, text=True).stdout.strip()
    except OSError:
        if needed:
            return failed("git is not on PATH", remedy)
        return warning(
            "git is not on PATH, so the static rules cannot read a commit that awaits approval", remedy
        )
    version = tuple(map(int, re.findall(r"\d+", said)[:2]))
    return ok(said) if version >= _OLDEST_GIT else failed(said or "git does not start", remedy)


def check_sandbox(env: Environment, needed: bool) -> Diagnosis:
    if not is_sandboxed(env):
        danger = f"{SANDBOX} is off, so tests run as the service's user and can read the App's key"
        return warning(danger, f"Unset {SANDBOX}, unless you trust everyone with write access with that key.")
    why = asyncio.run(why_unavailable(sandbox_settings(env, secret_files(env)), interpreter(env)))
    if why is None:
        return ok("a trial ran in it")
    remedy = f"{why.remedy} Or run the tests elsewhere, with `executor: actions` in the config.".strip()
    return (failed if needed else warning)(why.cause, remedy)


def check_version(env: Environment, needed: bool) -> Diagnosis:
    try:
        version = pinned_version(env)
        return check_download(version) if needed else ok(f"runners will install {version}")
    except UnknownRequirement as error:
        remedy = f"Before any review can run in Actions or on GPUs, {ADVICE}."
        return (failed if needed else warning)(error.cause, remedy)


def check_database(text: str) -> Diagnosis:
    """Checks that the database can be used, without creating or migrating it."""
    try:
        url = sa.make_url(text)
        if url.drivername.startswith("postgres"):
            url = url.update_query_dict({"connect_timeout": "10"})
        engine = create_engine(url)
    except (sa.exc.ArgumentError, ValueError):
        return failed("DATABASE_URL is not understood", "Give sqlite:///FILE or postgresql://HOST/NAME.")
    except ImportError:
        return failed("there is no driver for PostgreSQL", "Install ranksweep[postgres].")
    if "@" in (url.host or ""):
        # The driver would quote the rest of the password, as the host that it cannot find.
        return failed("DATABASE_URL has more than one @", "In the password, write it as %40.")
    if engine.name == "sqlite" and (problem := _file_problem(Path(url.database or "").absolute())):
        return problem
    try:
        with engine.connect() as connection:
            revision = MigrationContext.configure(connection).get_current_revision()
        return _diagnose_schema(engine.name, revision)
    except sa.exc.DBAPIError as error:
        remedy = "Check that DATABASE_URL names the right database and password, and that its server runs."
        return failed(str(error.orig).partition("\n")[0], remedy)
    finally:
        engine.dispose()


def _file_problem(path: Path) -> Diagnosis | None:
    # SQLite keeps its journal beside the file.
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        return failed(f"{path} cannot be written", "Make its folder, and let the service's user write there.")
    if not path.exists():
        return warning(f"{path} has not been created", f"{_START} If it has, run this in its folder.")
    return None


def _diagnose_schema(kind: str, revision: str | None) -> Diagnosis:
    scripts = ScriptDirectory(str(MIGRATIONS))
    newest = scripts.get_current_head()
    if revision == newest:
        return ok(f"{kind}, at schema revision {revision}")
    if revision is None or revision in {script.revision for script in scripts.walk_revisions()}:
        return warning(
            f"{kind}, at schema revision {revision or 'none'}, must be migrated to {newest}", _START
        )
    return failed(
        f"its schema revision {revision} is from a newer ranksweep", "Upgrade ranksweep on this host."
    )
