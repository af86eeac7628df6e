"""The tables, and opening and migrating the database."""

import logging
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.dialects import postgresql, sqlite

from bot.model import UsageError

log = logging.getLogger(__name__)

MIGRATIONS = Path(__file__).with_name("migrations")

metadata = sa.MetaData()

_CALLING_GITHUB = sa.text("holder IS NOT NULL AND stage != 'sweep'")
_UNFINISHED = sa.text("stage != 'done'")
_RELEASED = sa.text("released_at IS NOT NULL")

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("repository_id", sa.BigInteger, nullable=False),
    sa.Column("pull", sa.Integer, nullable=False),
    sa.Column("head", sa.Text, nullable=False),
    sa.Column("event", sa.JSON, nullable=False),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("plan", sa.JSON(none_as_null=True)),
    sa.Column("check_id", sa.BigInteger),
    sa.Column("outcome", sa.JSON(none_as_null=True)),
    sa.Column("superseded", sa.Text),
    sa.Column("holder", sa.Text),
    # Seconds since the epoch: the end of the lease, or of the wait before another try.
    sa.Column("due_at", sa.Double, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
    sa.Column("strikes", sa.Integer, nullable=False, server_default="0"),
    sa.Column("error", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("lane", sa.Text, nullable=False, server_default="cpu"),
    # Set when something has happened that makes the job due before `due_at`.
    sa.Column("nudged", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("request", sa.JSON(none_as_null=True)),
    sa.Column("flight", sa.JSON(none_as_null=True), key="dispatched"),
    sa.Column("run_id", sa.BigInteger),
    # The GPU pool that the job waits for, and how many jobs its config lets that pool run at once.
    sa.Column("pool", sa.Text),
    sa.Column("capacity", sa.Integer),
    sa.Column("position", sa.Integer),
    sa.Column("slot", sa.Integer),
    sa.Column("admitted_at", sa.Double),
    # NULL for a job that is older than this column.
    sa.Column("installation", sa.BigInteger),
    # When the job left the backlog. NULL if it has not, or never was there.
    sa.Column("released_at", sa.Double),
    sa.Index("jobs_released", "released_at", sqlite_where=_RELEASED, postgresql_where=_RELEASED),
    sa.Index("jobs_slot", "pool", "slot", unique=True),
    sa.Index("jobs_key", "key", unique=True),
    sa.Index("jobs_pull", "repository_id", "pull"),
    sa.Index("jobs_head", "repository_id", "head"),
    sa.Index("jobs_unfinished", "id", sqlite_where=_UNFINISHED, postgresql_where=_UNFINISHED),
    sa.Index("jobs_turn", "repository_id", "id", sqlite_where=_UNFINISHED, postgresql_where=_UNFINISHED),
    # Lets only one worker at a time triage or post for a pull request, so it never gets two comments.
    sa.Index(
        "jobs_talking",
        "repository_id",
        "pull",
        unique=True,
        sqlite_where=_CALLING_GITHUB,
        postgresql_where=_CALLING_GITHUB,
    ),
    sqlite_autoincrement=True,
)

# Installations that have hit a rate limit. No worker takes their jobs before `ends_at`.
pauses = sa.Table(
    "pauses",
    metadata,
    sa.Column("installation", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("ends_at", sa.Double, nullable=False),
)

# Tasks that one worker does for all. `mark` is where the last complete round stopped.
periodic_tasks = sa.Table(
    "chores",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("due_at", sa.Double, nullable=False),
    sa.Column("mark", sa.Double, nullable=False),
)

# The worker processes that have sent a heartbeat.
workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("sandbox", sa.Text, nullable=False),
    sa.Column("why", sa.Text, nullable=False),
    sa.Column("seen_at", sa.Double, nullable=False),
)

# Counts and durations of finished reviews. They outlast the jobs.
totals = sa.Table(
    "tallies",
    metadata,
    sa.Column("span", sa.Text, primary_key=True),
    sa.Column("lane", sa.Text, primary_key=True),
    sa.Column("ending", sa.Text, primary_key=True),
    sa.Column("bound", sa.Integer, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
)

# A literal, not a bound parameter, so that the partial indexes apply.
UNFINISHED = jobs.c.stage != sa.literal_column("'done'")

_MIGRATION_LOCK = int.from_bytes(b"ranksw")
# Keeps SQLite's page cache small. Scanning a long queue fills it in every thread, and malloc never returns
# that memory. The kernel caches the pages anyway.
_PAGE_CACHE_KIB = 128


def open_database(url: str) -> sa.Engine:
    """Connects, and migrates the schema. No error repeats the URL, which may hold a password."""
    try:
        engine = create_engine(sa.make_url(url))
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("DATABASE_URL must look like sqlite:///FILE or postgresql://HOST/NAME") from None
    except ImportError as error:
        raise UsageError(f"DATABASE_URL needs a driver; install ranksweep[postgres] ({error})") from None
    try:
        _migrate(engine)
    except sa.exc.DBAPIError as error:
        engine.dispose()
        raise UsageError(f"DATABASE_URL: cannot use the database: {error.orig}") from None
    except CommandError as error:
        engine.dispose()
        raise UsageError(f"DATABASE_URL: the database is from a newer ranksweep: {error}") from None
    return engine


def log_failure(error: sa.exc.SQLAlchemyError) -> None:
    log.error("the database failed: %s", str(error).splitlines()[0])


def insert(engine: sa.Engine, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT in the engine's dialect, which supports ON CONFLICT."""
    return sqlite.insert(table) if engine.name == "sqlite" else postgresql.insert(table)


def create_engine(url: sa.URL) -> sa.Engine:
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return sa.create_engine(url.set(drivername="postgresql+psycopg"), pool_pre_ping=True)
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise ValueError
    engine = sa.create_engine(url, connect_args={"timeout": 8})
    sa.event.listen(engine, "connect", lambda db, _: db.execute(f"PRAGMA cache_size=-{_PAGE_CACHE_KIB}"))
    return engine


def _migrate(engine: sa.Engine) -> None:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with engine.begin() as connection:
        # Processes that start together take turns.
        if engine.name == "sqlite":
            # WAL mode is stored in the file. Setting it fails at once while another process is setting it.
            with suppress(sa.exc.OperationalError):
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
